"""Another agent's skills as plain functions."""

import inspect
from collections.abc import Iterator
from datetime import date
from typing import Annotated, Literal, get_type_hints

import keryx
import pytest
from keryx._tools import tools_of
from pydantic import BaseModel, Field, RootModel, TypeAdapter, ValidationError, create_model


class Stop(BaseModel):
    city: str = Field(alias="in")
    then: "Stop | None" = None


def model_of(tool):
    """As a framework makes it."""
    hints = get_type_hints(tool, include_extras=True)
    parameters = inspect.signature(tool).parameters.values()
    fields = {
        one.name: (hints[one.name], ... if one.default is one.empty else one.default) for one in parameters
    }
    return create_model(tool.__name__, **fields)


def tool_for(schema):
    """It gives the request that it would send."""
    skill = keryx.SkillInfo(
        name="a", description="", input=schema, output=schema, idempotent=False, stream=False
    )
    [tool] = tools_of(keryx.Card.model_construct(skills=[skill]), [])
    return tool.as_blocking(lambda request: request)


async def test_a_skill_becomes_a_function_with_its_signature_hints_and_docstring(new_agent, common_home):
    shop = new_agent(allow="anyone")

    @shop.skill(name="plan-trip", errors=["sold_out"])
    def plan(
        start: Annotated[date, Field(alias="from", description="The first day")],
        stop: Stop,
        seats: Annotated[int, Field(ge=1)] = 1,
        cabin: Literal["first", "second"] | None = None,
    ) -> str:
        """Plans a trip."""
        if seats > 9:
            raise keryx.DeclaredError("sold_out")
        return f"{start} {stop.then.city} {seats} {cabin}"

    @shop.skill
    def plan_trip(to: RootModel[int]) -> Iterator[int]:
        yield from range(to.root)

    trip, count = shop.tools(shop.did, "plan-trip", "plan_trip")
    assert (trip.__name__, trip.__doc__, count.__name__) == ("plan_trip_2", "Plans a trip.", "plan_trip")
    assert (str(inspect.signature(count)), count(2)) == ("(request: int) -> list[int]", [0, 1])
    schema = model_of(trip).model_json_schema()
    assert sorted(schema["required"]) == ["from_", "stop"]
    assert schema["properties"]["from_"] == {
        "type": "string",
        "format": "date",
        "description": "The first day",
        "title": "From",
    }
    assert schema["properties"]["seats"] == {"type": "integer", "minimum": 1, "default": 1, "title": "Seats"}
    assert schema["properties"]["cabin"]["anyOf"][0]["enum"] == ["first", "second"]
    assert schema["$defs"]["Stop"]["required"] == ["in"]

    given = {"from_": "2027-01-02", "stop": {"in": "Oslo", "then": {"in": "Rome"}}}
    assert trip(**dict(model_of(trip)(**given))) == "2027-01-02 Rome 1 None"
    with pytest.raises(keryx.SkillFailed) as failure:
        trip(**given, seats=10)
    assert failure.value.name == "sold_out"
    with pytest.raises(TypeError, match="plan_trip_2.*'seets'"):
        trip(**given, seets=2)
    with pytest.raises(keryx.NotFound, match="no skill 'plan'.*plan-trip"):
        shop.tools(shop.did, "plan")
    async with keryx.Agent(home=common_home) as caller:
        tools = await caller.tools(shop.did)
        assert all(map(inspect.iscoroutinefunction, tools))
        assert await tools[1](request=1) == [0]


@pytest.mark.usefixtures("warnings_fail")
def test_any_field_can_be_given_and_none_is_lost():
    names = ["a-b", "a_b", "class", "_id", "", "1st", "größe", "json", "model_config", "config", "args"]
    tool = tool_for(
        {"properties": {name: {"type": "string"} for name in names}, "additionalProperties": True}
    )
    *parameters, others = inspect.signature(tool).parameters
    given = model_of(tool)(**dict(zip(parameters, names)), **{others: {"more": 1}})
    assert tool(**dict(given)) == {name: name for name in names} | {"more": 1}
    assert tool(**dict(model_of(tool)())) == {}

    part = {"properties": {"a": {"type": "integer"}}, "required": ["a"]}
    merged = {"allOf": [{"$ref": "#/$defs/part"}, {"properties": {"b": part}}], "$defs": {"part": part}}
    tool = tool_for(merged)
    assert tool(**dict(model_of(tool)(a=1, b={"a": 2, "c": 3}))) == {"a": 1, "b": {"a": 2, "c": 3}}
    with pytest.raises(ValidationError):
        model_of(tool)(b={"a": 2})
    assert [tool_for({})(), tool_for({})([1]), tool_for({"type": "null"})(None)] == [{}, [1], None]


def test_no_schema_runs_code_or_costs_the_other_tools():
    code = "__import__('os')._exit(1)"
    twice = [{"$ref": "#/$defs/next"}] * 2
    doubling = {
        str(level): {"properties": {side: {"$ref": f"#/$defs/{level + 1}"} for side in "lr"}}
        for level in range(60)
    }
    deep = {}
    for _ in range(60):
        deep = {"type": "array", "items": deep}
    keywords = (
        "type properties required items prefixItems anyOf allOf enum const $ref default title description"
    )
    keywords += " minimum maxLength pattern format additionalProperties patternProperties multipleOf"
    odd = [None, True, -1, 1e308, 10**400, code, [], [code, None, {}], {}, {code: code}]
    for schema in [
        {"$ref": "#"},
        {"$ref": "#/$defs/next", "$defs": {"next": {"allOf": twice, "anyOf": twice}}},
        {"$ref": "#/$defs/0", "$defs": doubling},
        {"type": "string", "pattern": "(a+)+$("},
        deep,
        *odd,
        *(
            {"type": ["object", "array", "integer", "string"], key: value}
            for key in keywords.split()
            for value in odd
        ),
    ]:
        for tool in tool_for(schema), tool_for({"properties": {"a": schema}}):
            assert model_of(tool).model_json_schema()["type"] == "object"
        TypeAdapter(get_type_hints(tool)["return"])
