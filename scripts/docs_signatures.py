"""Lets the reference show the estimators' signatures. It reads the source, and imports nothing."""

from griffe import Class, ExprAttribute, ExprName, Extension


class Parameters(Extension):
    """`@parameters` makes a dataclass, and Griffe writes a constructor only under that name."""

    def on_class_instance(self, *, cls: Class, **_: object) -> None:
        for decorator in cls.decorators:
            if str(decorator.value) == "parameters":
                module = ExprName("dataclasses")
                decorator.value = ExprAttribute([module, ExprName("dataclass", module)])
