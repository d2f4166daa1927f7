"""Shows a check's stages as steps in Allure."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import allure

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def step(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Unlike `allure.step` as a decorator, this records no arguments, which can hold a credential."""
    title = function.__name__.removeprefix("assert_").replace("_", " ")

    @wraps(function)
    def stepped(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with allure.step(title):
            return function(*arguments, **keywords)

    return stepped
