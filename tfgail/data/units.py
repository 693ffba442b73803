"""Units of measurement: where a column's name gives one, and how two of them relate."""

import functools
import math
import re

# Each unit's dimension, its size in that dimension's base unit, and its other spellings.
_UNITS = {
    "m": ("length", 1.0, "meter meters metre metres"),
    "cm": ("length", 1e-2, "centimeter centimeters centimetre centimetres"),
    "mm": ("length", 1e-3, "millimeter millimeters millimetre millimetres"),
    "um": ("length", 1e-6, "µm μm"),
    "km": ("length", 1e3, ""),
    "in": ("length", 0.0254, "inch inches"),
    "ft": ("length", 0.3048, "foot feet"),
    "rad": ("angle", 1.0, "radian radians rads"),
    "mrad": ("angle", 1e-3, ""),
    "deg": ("angle", math.pi / 180, "° degree degrees degs"),
    "rev": ("angle", 2 * math.pi, "turn turns"),
    "s": ("time", 1.0, "sec secs second seconds"),
    "ms": ("time", 1e-3, "msec millis millisecond milliseconds"),
    "us": ("time", 1e-6, "µs μs usec micros microsecond microseconds"),
    "ns": ("time", 1e-9, "nsec nanos nanosecond nanoseconds"),
    "min": ("time", 60.0, "minute minutes"),
    "h": ("time", 3600.0, "hr hour hours"),
    "N": ("force", 1.0, "newton newtons"),
    "kN": ("force", 1e3, ""),
}
_SPELLED = {word: unit for unit, (*_, words) in _UNITS.items() for word in words.split()}
_SPELLED |= {unit.lower(): unit for unit in _UNITS}
_SPELLED |= {"rpm": "rev/min", "kph": "km/h"}
_IN_BRACKETS = re.compile(r"(.*\S)\s*[(\[]\s*(?!\d+[)\]])([^()\[\]]*?)\s*[)\]]\s*")
_AS_SUFFIX = re.compile(r"(.+)_(m|cm|mm|rad|deg|degrees|radians|ms|us|ns|sec|seconds)", re.I)
_WIDE_BRACKETS = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")
_POWER = re.compile(r"(.+?)(?:\^?(\d))?")


@functools.lru_cache(4096)
def split(name: str) -> tuple[str, str | None]:
    """Returns a column's name without a unit in brackets, and the unit that the name gives."""
    if match := _IN_BRACKETS.fullmatch(name.translate(_WIDE_BRACKETS)):
        return match[1], spelled(match[2])
    match = _AS_SUFFIX.fullmatch(name)
    return name, spelled(match[2].lower()) if match else None


def without_suffix(name: str) -> str:
    """Returns "x" for "x_mm"."""
    match = _AS_SUFFIX.fullmatch(name)
    return match[1] if match else name


def spelled(unit: str | None) -> str | None:
    """Returns a unit in its usual spelling, as "deg/s" for "°/sec", or None if it is blank."""
    text = (unit or "").strip(" []()").replace("²", "^2")
    parts = [_SPELLED.get(part.strip().lower(), part.strip()) for part in text.split("/")]
    return None if text in ("", "-") else "/".join(parts)


def factor(unit: str, wanted: str) -> float | None:
    """Returns what turns numbers in `unit` into `wanted`, or None if that is not known."""
    if unit == wanted:
        return 1.0
    own, other = _measure(unit), _measure(wanted)
    return own[1] / other[1] if own and other and own[0] == other[0] else None


def _measure(unit: str) -> tuple[list[tuple[str, int]], float] | None:
    """Returns a unit's dimensions with their powers, and its size."""
    dimensions, size = [], 1.0
    for index, part in enumerate(unit.split("/")):
        match = _POWER.fullmatch(part)
        if not match or match[1] not in _UNITS:
            return None
        power = int(match[2] or 1) * (-1 if index else 1)
        dimensions.append((_UNITS[match[1]][0], power))
        size *= _UNITS[match[1]][1] ** power
    return dimensions, size
