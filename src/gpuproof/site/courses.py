"""Site keys for the courses that will be taught."""

import os
import posixpath
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)

from gpuproof.core.documents import Document
from gpuproof.core.outcome import InputError
from gpuproof.core.redaction import keep_secrets_of
from gpuproof.site.launching import Claim, Volume
from gpuproof.site.values import AnyCase, Count, FilePath, LabelValue, Name, Namespace, Quantity, Section, Timeout

MOST_COURSES = 100
Framework = Literal["torch", "tensorflow", "jax"]
Text = Annotated[str, Field(min_length=1, max_length=300)]
SlotName = Annotated[Text, AfterValidator(lambda name: " ".join(name.lower().split()))]


def _beside_or_here(typed: Any, beside_the_file: ValidatorFunctionWrapHandler) -> Path:
    """With --sandbox the site file is in a temporary folder, so a path may also start at the current one."""
    beside: Path = beside_the_file(typed)
    return Path(typed).absolute() if os.path.exists(typed) and not os.path.exists(beside) else beside


NearbyFile = Annotated[FilePath, WrapValidator(_beside_or_here)]


class CourseVolume(Volume):
    """An existing volume that every student mounts."""

    claim: Name
    """A PersistentVolumeClaim in the course's namespace. gpuproof never deletes it."""
    path: Annotated[str, Field(pattern="^/+[^/]"), AfterValidator(posixpath.normpath)]
    """Where to mount it."""
    read_only: bool = True
    """With `false`, the lab can change and delete what is on it."""


class Course(Section):
    """One course."""

    name: Annotated[LabelValue, Field(max_length=63)]
    """Names its check."""
    students: Count
    """How many start at once."""
    slot: SlotName | None = None
    """Courses of one slot start together. Those without one share a slot."""
    namespace: Namespace | None = None
    """Must exist. Unset: as `notebooks` says."""
    image: Text | None = None
    """As in `notebooks.images`, which is the default."""
    profile: Text | None = None
    """The slug of a JupyterHub profile, or an OpenShift AI profile. Unset: the site's."""
    profile_options: dict[str, str] = Field(default_factory=dict)
    """On JupyterHub, as `notebooks.hub.options`."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """On JupyterHub, as `notebooks.hub.node_selector`."""
    claim: Claim | None = None
    """What each student claims, or `none` for a course without GPUs. Unset: `scale.claim`."""
    cpu: Quantity | None = None
    """Unset: `notebooks.cpu`."""
    memory: Quantity | None = None
    """Unset: `notebooks.memory`."""
    env: dict[str, str] = Field(default_factory=dict)
    """Variables for each notebook."""
    volumes: list[CourseVolume] = Field(default_factory=list)
    """Existing volumes for each notebook."""
    notebook: NearbyFile | None = None
    """An `.ipynb` file that every student runs, top to bottom."""
    cell_timeout: Timeout | None = None
    """For each cell of it. Unset: `timeouts.workload`."""
    framework: Annotated[Framework, AnyCase] | None = None
    """Which must compute on the GPU. Unset: those that the lab imports, or else the first that the image has."""
    ready_p90: Timeout | None = None
    """Unset: `scale.ready_p90`."""

    @property
    def has_gpus(self) -> bool:
        return self.claim is None or self.claim.resource != "none"

    @field_validator("env")
    @classmethod
    def _are_variables(cls, env: dict[str, str]) -> dict[str, str]:
        keep_secrets_of(env)
        for name in env:
            if not re.fullmatch(r"[A-Za-z_][-.\w]*", name, re.ASCII):
                raise ValueError(f"{name[:80]!r} is not a variable's name")
            if name == "NVIDIA_VISIBLE_DEVICES":
                raise ValueError(f"{name} could give the notebooks other people's GPUs; use claim")
        return env

    @field_validator("volumes")
    @classmethod
    def _each_path_once(cls, volumes: list[CourseVolume]) -> list[CourseVolume]:
        if twice := [path for path, count in Counter(volume.path for volume in volumes).items() if count > 1]:
            raise ValueError(f"two volumes are mounted at {twice[0]}")
        return volumes


def _each_name_once(courses: list[Course]) -> list[Course]:
    if twice := [name for name, count in Counter(course.name.lower() for course in courses).items() if count > 1]:
        raise ValueError(f"the course {twice[0]} is listed twice")
    return courses


Listed = Annotated[list[Course], Field(max_length=MOST_COURSES), AfterValidator(_each_name_once)]


class OtherSiteFile(Section):
    """A site file of which only the courses are wanted."""

    model_config = ConfigDict(extra="ignore")
    courses: Listed


def _from_another_file(value: Any, info: ValidationInfo) -> Any:
    """So that one list serves several clusters, and the sandbox."""
    if not isinstance(value, str):
        return value
    try:
        path = TypeAdapter(NearbyFile).validate_python(value, context=info.context)
        return Document(path, "site file").validate(OtherSiteFile).courses
    except InputError as error:
        raise ValueError(f"expected a list of courses, or a site file that has one: {error}") from None


Courses = Annotated[Listed, BeforeValidator(_from_another_file, json_schema_input_type=list[Course] | str)]


def slots_of(courses: list[Course]) -> dict[str | None, list[Course]]:
    return {course.slot: [each for each in courses if each.slot == course.slot] for course in courses}
