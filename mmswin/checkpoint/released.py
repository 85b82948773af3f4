"""The windows of the released Swin V2 models, whose weights do not show them."""

# A name gives the largest window. The last stage's map is often smaller, and then so is its window.
_WINDOWS = {
    "window8_256": ((8,), ()),
    "window16_256": ((16, 16, 16, 8), ()),
    "window12_192": ((12, 12, 12, 6), ()),
    "window12to16_192to256": ((16, 16, 16, 8), (12, 12, 12, 6)),
    "window12to24_192to384": ((24, 24, 24, 12), (12, 12, 12, 6)),
}


def window_advice(*, as_options: bool = False) -> str:
    """A line for each released name, with arguments for Python or options for the command line."""

    def spelled(name: str, values: tuple[int, ...]) -> str:
        if as_options:
            return f"--{name.replace('_', '-')} {','.join(map(str, values))}"
        return f"{name}={values if len(values) > 1 else values[0]}"

    lines = ["Released models need, by their names:"]
    for model, (windows, before) in _WINDOWS.items():
        needed = [spelled("window_size", windows)]
        if before:
            needed.append(spelled("pretrained_window_sizes", before))
        lines.append(f"  {model}: {(' ' if as_options else ', ').join(needed)}")
    return "\n".join(lines)
