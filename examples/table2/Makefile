# Table 2 and the figures of Wu et al. (2024), in the working folder:
#     make -f examples/table2/Makefile [SIZE=full]
RETINA ?= retina
SIZE ?= small
MODELS ?= down linear nn inn cinn
RESOLUTIONS ?= 9 28

ifeq ($(SIZE),full)
PAIRS ?= 10M
TRAINING ?= --preset paper
TARGETS ?= mnist
STIMULI ?= independent
else ifeq ($(SIZE),small)
PAIRS ?= 50k
TRAINING ?= --steps 150
TARGETS ?= mnist-5k
STIMULI ?= mixed
else
$(error SIZE must be full or small)
endif

SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:

FINEST := $(lastword $(RESOLUTIONS))
RUNS := $(foreach size,$(RESOLUTIONS),$(MODELS:%=runs/%-$(size)))
DIGITS := $(if $(filter mnist,$(TARGETS)),data/mnist.npz)
model = $(firstword $(subst -, ,$*))
size = $(lastword $(subst -, ,$*))
PLOT = $(RETINA) plot --force -o $@

all: table2.md figure1-implant.png figure5-directions.png figure6-likelihood.png \
	figure7a-pairs.png figure7b-gallery.png

data/mnist.npz:
	$(RETINA) download mnist -o $@

data/pairs-%.zarr:
	$(RETINA) gen-pairs --n $(PAIRS) --resolution $* --stimuli $(STIMULI) -o $@

# The two linear models are solved in one go, and take no steps. Figure 5 compares the INN's two
# directions, so neither may have the linear path, which only one of them can use.
runs/%: data/pairs-$$(size).zarr | $(DIGITS)
	$(RETINA) train --model $(model) --data $< --targets $(TARGETS) -o $@ \
		$(if $(filter down linear,$(model)),--preset paper,$(TRAINING)) \
		$(if $(filter inn,$(model)),--set linear_path=false) \
		$(if $(findstring reverse,$*),--direction stimulus-to-percept)

table2.md: $(RUNS)
	$(RETINA) eval $^ --targets $(TARGETS) --baseline | $(RETINA) table --force -o $@

figure1-implant.png:
	$(PLOT) implant

figure5-directions.png: runs/inn-$(FINEST) runs/inn-reverse-$(FINEST)
	$(PLOT) curves $^

figure6-likelihood.png: runs/cinn-$(FINEST)
	$(PLOT) likelihood $^ --targets $(TARGETS)

figure7a-pairs.png:
	$(PLOT) pairs

figure7b-gallery.png: $(filter %-$(FINEST),$(RUNS))
	$(PLOT) gallery $^ --targets $(TARGETS)
