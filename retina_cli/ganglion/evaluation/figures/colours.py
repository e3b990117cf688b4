"""Each polarity has one colour in every figure, and nothing else has that colour."""

from matplotlib.colors import LinearSegmentedColormap

POLARITIES = {"ON": "#d95f02", "OFF": "#1b6ca8", "ON-OFF": "#7b3294"}
# Thin lines show little hue, so the first few also differ in lightness.
RUNS = ("#111111", "#f0329b", "#22b83c", "#e0b000", "#17becf", "#8c510a", "#6b7280", "#a50f15")
RECORDED_SPIKES, RECORDED_TRACE = "#c3c8cf", "#9aa1ab"
OFF_TO_ON = LinearSegmentedColormap.from_list(
    "OFF to ON", [POLARITIES["OFF"], "white", POLARITIES["ON"]], 255
)
# An ON-OFF cell's map has no sign, only a centre and what opposes it.
TO_ON_OFF = LinearSegmentedColormap.from_list(
    "to ON-OFF", ["#4d4d4d", "white", POLARITIES["ON-OFF"]], 255
)
