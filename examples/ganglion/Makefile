# The tables and figures of Dobek et al. (2025), in the working folder:
#     make -f examples/ganglion/Makefile [SIZE=full]
# The full size downloads the Stanford recordings. The small one uses a synthetic retina.
RETINA ?= retina
SIZE ?= small
MODELS ?= convnet lstm ltc cfc
SWEEPS := $(dir $(lastword $(MAKEFILE_LIST)))../sweeps

ifeq ($(SIZE),full)
RECORDINGS ?= rgc9 rgc14 rgc27
TRAINING ?= --preset paper --seeds 5
SEARCH ?= $(SWEEPS)/table5.toml
else ifeq ($(SIZE),small)
RECORDINGS ?= synth
FRAMES ?= 6000
TRAINING ?= --preset paper --seeds 2 --epochs 1 --batch-size 128
SEARCH ?= $(SWEEPS)/table5-small.toml
else
$(error SIZE must be full or small)
endif

SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:

# runs/RECORDING/MODEL-VARIANT.txt lists the runs of one configuration, one for each seed.
mse40 := --loss mse
mse20 := --loss mse --history 20
mae40 := --loss mae
mae20 := --loss mae --history 20
2x20 := --subsequences 2
4x10 := --subsequences 4
8x5 := --subsequences 8
slow := --head-lr 1e-6
searched := --lr 0.033 --head-lr 0.01 --hidden 14 $(if $(filter full,$(SIZE)),--batch-size 2048)
lists = $(foreach data,$1,$(foreach model,$2,$(3:%=runs/$(data)/$(model)-%.txt)))
parts = $(subst -, ,$(subst /, ,$*))

FIRST := $(firstword $(RECORDINGS))
MAIN := $(call lists,$(RECORDINGS),$(MODELS),mse40)
SHOWN := $(call lists,$(FIRST),$(MODELS),mse40)
TABLE = $(RETINA) table --force -o $@
PLOT = $(RETINA) plot --force -o $@

OUTPUTS := table1.md table3.md table4.md table5.md table6.md figure2a-traces.png \
	figure2b-seeds.png figure13-curves.png figure15-slow.png figure17-trials.png \
	figure18-searched.png noise.png
all: $(OUTPUTS) table7.md

data/synth.zarr:
	$(RETINA) synth --frames $(FRAMES) -o $@

# One after another, since they share one archive.
data/rgc14.zarr: | $(filter data/rgc9.zarr,$(RECORDINGS:%=data/%.zarr))
data/rgc27.zarr: | $(filter data/rgc9.zarr data/rgc14.zarr,$(RECORDINGS:%=data/%.zarr))
data/rgc%.zarr:
	$(RETINA) download rgc$* -o $@

runs/%.txt: data/$$(firstword $$(parts)).zarr
	@mkdir -p $(@D)
	$(RETINA) train --model $(word 2,$(parts)) --data $< -o runs/$* $(TRAINING) \
		$($(word 3,$(parts))) > $@.partial
	@mv $@.partial $@

table1.md: $(MAIN)
table3.md: $(call lists,$(RECORDINGS),$(MODELS),mse40 mse20 mae40 mae20)
table4.md: $(call lists,$(RECORDINGS),cfc,mse40 2x20 4x10 8x5)
table1.md table3.md table4.md:
	cat $^ | $(RETINA) eval - | $(TABLE)

table5.md: data/$(FIRST).zarr
	$(RETINA) sweep $(SEARCH) --data $< -o runs/search | $(TABLE)

table6.md: $(MAIN)
	cat $^ | $(RETINA) robustness - | $(TABLE)

# Under `make -j`, timing waits until nothing else is left to run.
table7.md: $(MAIN) | $(if $(filter table7.md,$(MAKECMDGOALS)),,$(OUTPUTS))
	cat $^ | $(RETINA) timing - | $(TABLE)

figure2a-traces.png: $(SHOWN)
	for list in $^; do head -1 $$list; done | $(PLOT) traces -

figure2b-seeds.png: $(SHOWN)
figure18-searched.png: $(call lists,$(FIRST),cfc,searched)
figure2b-seeds.png figure18-searched.png:
	cat $^ | $(PLOT) seeds -

figure13-curves.png: $(SHOWN)
figure15-slow.png: $(call lists,$(FIRST),ltc,slow)
figure13-curves.png figure15-slow.png:
	cat $^ | $(PLOT) curves -

figure17-trials.png: table5.md
	$(PLOT) trials runs/search

noise.png: $(SHOWN)
	cat $^ | $(PLOT) noise -
