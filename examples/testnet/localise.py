"""Robots agree on one coordinate system by pairwise exchanges, each robot on its own node.

This is the vector query protocol of Gąsieniec et al. 2024, "Anonymous Self-Stabilising Localisation via
Spatial Population Protocols" (arXiv 2411.08434). A robot knows only its label: the coordinates that it
believes it has. When it meets another, it senses the vector between them and asks for the other's label.
That gives it a second opinion of its own coordinates, and it keeps the larger of the two on each axis.
So the largest offset from the true positions spreads like an epidemic, whatever the labels began as.

Usage: python localise.py [--robots N] [--seed N] [--out FOLDER]
"""

import argparse
import asyncio
import random
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

import keryx

# Whole millimetres, so that agreement is exact.
FIELD = 100_000
# A meeting across a partition hangs, and is given up after so many seconds.
MEETING = 1
MOST_ROUNDS = 200

Point = tuple[int, int]


def anywhere(dice: random.Random) -> Point:
    return dice.randrange(FIELD), dice.randrange(FIELD)


class Robot:
    def __init__(self, agent: keryx.Agent, dice: random.Random) -> None:
        self.agent = agent
        # Only its sensor and the experimenter know this.
        self.position = anywhere(dice)
        self.label = anywhere(dice)
        agent.skill(name="label", idempotent=True)(self.tell_label)

    async def tell_label(self) -> Point:
        """The coordinates that this robot believes it has."""
        return self.label

    def sense(self, other: "Robot") -> Point:
        return other.position[0] - self.position[0], other.position[1] - self.position[1]

    async def meet(self, other: "Robot") -> None:
        with suppress(keryx.Unreachable, keryx.Timeout, keryx.OutcomeUnknown):
            x, y = await self.agent.call(other.agent.did, "label", timeout=MEETING)
            across, up = self.sense(other)
            self.label = max(self.label[0], x - across), max(self.label[1], y - up)


def disagreement(robots: Sequence[Robot]) -> float:
    """How far a robot's origin is from the one that will win, on average over robots and axes, in metres."""
    gaps = []
    for axis in (0, 1):
        offsets = [robot.label[axis] - robot.position[axis] for robot in robots]
        gaps += [max(offsets) - offset for offset in offsets]
    return sum(gaps) / len(gaps) / 1000


async def converge(net: keryx.Testnet, sides: Sequence[list[Robot]], dice: random.Random) -> int:
    """Runs rounds until the robots of each side agree, and returns how many. In a round, each robot meets one other."""
    robots = [robot for side in sides for robot in side]
    for rounds in range(MOST_ROUNDS):
        if all(disagreement(side) == 0 for side in sides):
            return rounds
        meetings = [
            robot.meet(dice.choice([other for other in robots if other is not robot])) for robot in robots
        ]
        await asyncio.gather(*meetings)
        net.record("disagreement_m", disagreement(robots))
    raise SystemExit(f"the robots did not agree within {MOST_ROUNDS} rounds")


async def experiment(net: keryx.Testnet, dice: random.Random) -> None:
    robots = [Robot(net.agent(node.number, allow="anyone"), dice) for node in net.nodes]
    half = len(robots) // 2
    async with AsyncExitStack() as stack:
        for robot in robots:
            await stack.enter_async_context(robot.agent)
        net.record("disagreement_m", disagreement(robots))
        print("Connected: all agree after", await converge(net, [robots], dice), "rounds.")

        # The protocol needs no reset: it recovers from any labels.
        net.crash(len(robots) - 1)
        net.restart()
        net.partition(range(half))
        for robot in robots:
            robot.label = anywhere(dice)
        net.record("disagreement_m", disagreement(robots))
        halves = [robots[:half], robots[half:]]
        print(
            "Scrambled and cut in two: each half agrees after", await converge(net, halves, dice), "rounds."
        )

        net.heal()
        print("Healed: all agree after", await converge(net, [robots], dice), "more rounds.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Robots agree on one coordinate system.")
    parser.add_argument("--robots", type=int, default=32)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", default="results/localise")
    options = parser.parse_args()
    with keryx.Testnet(options.robots, seed=options.seed, out=options.out) as net:
        asyncio.run(experiment(net, random.Random(options.seed)))
        net.report()
        print("The plot is in", net.out / "report.html")


if __name__ == "__main__":
    main()
