"""The functions of `import hanabi_xp` that read policies."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from jax import Array

import xp_eval
from hanabi_xp.agent import Agent
from hanabi_xp.errors import PathLike, UserError, as_path, listed, require, require_count, users_files
from hanabi_xp.evaluation.policy import Tree, find_entries
from hanabi_xp.evaluation.roster import Roster, find_policies
from hanabi_xp.game import ENGINES, HanabiEnv
from hanabi_xp.report.results import Results
from hanabi_xp.training.code import Code


class Policy(NamedTuple):
    """One seat's policy, by the contract in docs/hack.md."""

    env: HanabiEnv
    params: Tree
    initial_carry: Callable[[int], Tree]
    apply: Callable[[Tree, Tree, Array, Array], tuple[Tree, Array]]  # (params, carry, obs, legal) -> (carry, logits)
    args: dict[str, object]


def as_flags(**keywords: Any) -> dict[str, Any]:
    """In the types that the command line would give."""
    for name in keywords.keys() & {"paths", "script", "against"}:
        keywords[name] = list(map(as_path, listed(keywords[name])))
    if "ignore_setting" in keywords:
        keywords["ignore_setting"] = list(map(str, listed(keywords["ignore_setting"])))
    if keywords.get("baseline") is not None:
        keywords["baseline"] = str(keywords["baseline"])
    return keywords


@users_files()
def cross_play(paths: PathLike | Iterable[PathLike], *, out: PathLike | None = None, **flags: Any) -> Results:
    """Play checkpoints, folders of runs and partner files together. The keywords are the flags of `xp_eval.Args`.

    With `out`, it keeps its cache and writes its results there, as xp_eval.py does.
    """
    args = xp_eval.Args(**as_flags(paths=paths, **flags))
    return Results(xp_eval.evaluate(args, None if out is None else as_path(out)))


def find_one(path: PathLike, num_players: int | None = None, script: object = (), trust_source: bool = False) -> Roster:
    flags = as_flags(paths=[path], num_players=num_players, script=script, trust_source=trust_source)
    roster = find_policies(xp_eval.PlayFlags(**flags))
    entries = roster.entries
    require(len(entries) == 1, f"{path} holds {len(entries)} policies: give one, such as {entries[0].path}")
    return roster


@users_files()
def load_policy(path: PathLike, **flags: Any) -> Policy:
    """From a checkpoint, a run folder or a partner file. It takes `num_players`, `script` and `trust_source`."""
    roster = find_one(path, **flags)
    (policy,) = roster.policies
    return Policy(roster.env, policy.params, policy.initial_carry, policy.apply, policy.entry.meta.get("args", {}))


@users_files()
def load_agent(path: PathLike, observations: str | None = None, *, seed: int = 0, **flags: Any) -> Agent:
    """One seat's player for another engine, with the keywords of `load_policy`. `seed` breaks its ties."""
    if not isinstance(observations, str) or observations not in ENGINES:
        hle = 'observations="hle" for the Hanabi Learning Environment, OpenSpiel and PettingZoo'
        raise UserError(f'say whose observations the agent gets: {hle}, or observations="jaxmarl"')
    require_count("seed", seed, 0)
    roster = find_one(path, **flags)
    return Agent(roster.loader, roster.policies[0], observations, seed)


@users_files()
def save_source(path: PathLike, out: PathLike) -> None:
    """Write the trainer that a checkpoint stores to a new file, with its helper files beside it. None of it is run."""
    entry, *_ = find_entries([as_path(path)])
    require(entry.meta, f"{path} is no checkpoint")
    Code.stored(entry.meta).write(as_path(out))
