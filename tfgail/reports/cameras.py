"""What a run says about a policy that ignores its cameras."""

from collections.abc import Mapping
from typing import Any


def ignored_images(summary: Mapping[str, Any]) -> str | None:
    """Returns the remark, if the run's check found no sign that the images are used."""
    found = summary.get("image_use")
    if not found or found["used"]:
        return None
    ratio = found["error_ratio"]
    change = "is not clearly larger" if ratio is None else f"is {ratio:.2f} times as large"
    return (
        f"There is no sign that the policy uses its images: with those of other steps, its error "
        f"{change}. That is fine if the state holds all that the task needs. If not, the policy "
        "will not follow an object that is moved: record episodes with the objects in more places, "
        "or train for longer."
    )
