"""`tfgail demos`: inspect, convert and record."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from tfgail.cli import flags
from tfgail.cli.quiet import quiet_start
from tfgail.core.errors import LOGGER, UserError, check_integers, one_line
from tfgail.data.options import CHOOSING


def add_to(commands: Any) -> None:
    group = commands.add_parser("demos", help="inspect, convert or record demonstrations")
    commands = group.add_subparsers(title="commands", required=True, metavar="COMMAND")

    parser = flags.add_command(
        commands, "inspect", _inspect, "say what they hold, and what is wrong"
    )
    parser.add_argument("path", metavar="PATH", nargs="+", help="several are mixed, as in training")
    parser.add_argument("--env", help="also check that they fit this environment")
    parser.add_argument(
        "--action_mask", metavar="KEY", help="also check their actions against this observation"
    )
    _add_gin_flags(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--html",
        nargs="?",
        const="demonstrations.html",
        type=Path,
        metavar="FILE",
        help="also write a page with plots and frames (default: demonstrations.html)",
    )
    flags.add_demonstration_flags(parser)

    parser = flags.add_command(commands, "convert", _convert, "save them in another format")
    parser.add_argument("path", metavar="SRC")
    parser.add_argument("target", metavar="DST", type=Path, help="an .npz, or a folder for Minari")
    flags.add_demonstration_flags(parser)

    more = "Finished episodes are saved as it goes, and recording again appends."
    parser = flags.add_command(commands, "record", _record, "record a Minari data set", more)
    parser.add_argument("target", metavar="DST", type=Path)
    parser.add_argument("--env", help="a Gymnasium id, module:Id or module:function")
    _add_gin_flags(parser)
    parser.add_argument(
        "--expert", required=True, help="a run folder, module:function, bot (BabyAI) or keyboard"
    )
    parser.add_argument(
        "--policy",
        metavar="RUN",
        help="acts until the expert takes over; only the expert's corrections are kept",
    )
    parser.add_argument(
        "--on_alarm",
        action="store_true",
        help="with --policy, hands over to the expert when the policy's alarm goes off",
    )
    parser.add_argument("--episodes", type=flags.whole_number, default=10, metavar="N")
    parser.add_argument(
        "--seed",
        type=flags.whole_number,
        default=0,
        metavar="N",
        help="episode i of the data set has the seed N + i (default: 0)",
    )


def _add_gin_flags(parser: argparse.ArgumentParser) -> None:
    text = "as for train; it gives the environment, with its settings and wrappers"
    parser.add_argument("--gin_file", action="append", default=[], metavar="FILE", help=text)
    parser.add_argument("--gin_param", action="append", default=[], metavar="BINDING", help=text)


def _source(options: argparse.Namespace) -> Any:
    """Returns the source of the environment that the flags give, or None."""
    from tfgail.envs.source import EnvSource

    if not (options.gin_file or options.gin_param):
        return EnvSource(options.env) if options.env else None
    from tfgail.config.parsing import Configuration

    given = flags.given(options, ("env", "action_mask"))
    settings = Configuration(options.gin_file, options.gin_param, given).settings.environment
    options.action_mask = settings.action_mask
    if not settings.env:
        return None
    return EnvSource(settings.env, settings.env_kwargs or {}, settings.env_wrappers or ())


def _may_need_tensorflow(options: argparse.Namespace) -> bool:
    return bool(options.gin_file or options.gin_param or ":" in (options.env or ""))


def _loaded(options: argparse.Namespace, observation_spec: Any = None) -> Any:
    from tfgail.data.load import load_demonstrations

    return load_demonstrations(
        options.path, observation_spec=observation_spec, **flags.reading(options)
    )


class _Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.said: list[str] = []
        self.reading: list[tuple[str, str]] = []

    def with_time_limits(self, demonstrations: Any, limit: int | None) -> Any:
        """Relabels time limits. That is how a format is read, and no flaw of the recording."""
        from tfgail.data.terminations import relabel_time_limits

        count, relabelled = len(self.said), relabel_time_limits(demonstrations, limit)
        self.reading += [("Time limit", text) for text in self.said[count:]]
        del self.said[count:]
        return relabelled

    def emit(self, record: logging.LogRecord) -> None:
        self.said.append(record.getMessage())


def _inspect(options: argparse.Namespace) -> None:
    quiet_start(
        tensorflow=bool(options.env or options.action_mask) or _may_need_tensorflow(options)
    )
    from tfgail.data.cleaning.stage import clean
    from tfgail.data.findings import findings
    from tfgail.data.subset import subset
    from tfgail.reports import episode_table, inspection
    from tfgail.runtime import access, authorship, files

    if options.html:
        authorship.check_replaceable(options.html, authorship.is_page, "choose another --html")
    LOGGER.handlers = [notices := _Notices()]
    if source := _source(options):
        recorded, demonstrations, fits, problems = _against(options, source, notices)
    else:
        recorded = notices.with_time_limits(_loaded(options), None)
        demonstrations = subset(recorded, **flags.given(options, CHOOSING))
        fits, problems = None, findings(demonstrations)
    if options.action_mask and fits is not False:
        problems += _mask_findings(demonstrations, options.action_mask)
    cleaned = clean(recorded, ask=False)
    facts = inspection.describe(demonstrations, source and source.name, fits)
    facts |= inspection.describe_cleaning(cleaned)
    facts["reading"] += notices.reading
    remarks = inspection.remarks(demonstrations, has_environment=bool(fits))
    facts["findings"] = list(
        dict.fromkeys([*cleaned.report.findings, *problems, *notices.said, *remarks])
    )
    if options.html:
        title = ", ".join(options.path)
        page = inspection.page(title, demonstrations, facts, recorded, cleaned.report.rows)
        files.write_text(options.html, page, access.mask_for(options.html, options.path))
    if options.json:
        print(json.dumps(facts, indent=2))
        return
    lines = [f"{name + ':':14}{value}" for name, value in inspection.lines_of(facts)]
    lines += ["", *episode_table.printed(cleaned.report.rows), ""]
    lines += ["Findings:" if facts["findings"] else "Findings:     none"]
    lines += [f"- {finding}" for finding in facts["findings"]]
    lines += [f"Page: {options.html}"] if options.html else []
    print("\n".join(map(one_line, lines)))


def _mask_findings(demonstrations: Any, key: str) -> list[str]:
    from tfgail.data.conform import conform_to_specs
    from tfgail.data.findings import action_mask_finding
    from tfgail.data.infer import infer_specs
    from tfgail.envs.action_mask import NO_MASK, check_mask, widened

    if key == NO_MASK:
        return []
    observation_spec, action_spec = infer_specs(demonstrations)
    specs = observation_spec, widened(action_spec, key, observation_spec)
    check_mask(key, *specs)
    finding = action_mask_finding(conform_to_specs(demonstrations, *specs), key)
    return [finding] if finding else []


def _against(
    options: argparse.Namespace, source: Any, notices: _Notices
) -> tuple[Any, Any, bool, list[str]]:
    """Returns all episodes, the chosen ones, whether they fit the environment, and the findings."""
    from tfgail.core.demonstrations import has_actions
    from tfgail.data.conform import SpecMismatchError, conform_to_specs
    from tfgail.data.findings import findings
    from tfgail.data.subset import subset
    from tfgail.envs.make import time_limit
    from tfgail.envs.spaces import spec_of

    choice = flags.given(options, CHOOSING)
    with source.make() as env:
        observation_spec = spec_of(env.observation_space, "observation")
        demonstrations = notices.with_time_limits(
            _loaded(options, observation_spec), time_limit(env)
        )
        action_spec = spec_of(env.action_space, "action") if has_actions(demonstrations) else None
        try:
            fitted = conform_to_specs(
                demonstrations, observation_spec, action_spec, time_limit(env)
            )
        except SpecMismatchError as error:
            chosen = subset(demonstrations, **choice)
            return demonstrations, chosen, False, [str(error), *findings(chosen)]
        chosen = subset(fitted, **choice)
        return demonstrations, chosen, True, findings(chosen, env)


def _convert(options: argparse.Namespace) -> None:
    quiet_start(tensorflow=False)
    from tfgail.data.cleaning.stage import without_excluded
    from tfgail.data.convert import convert
    from tfgail.data.subset import subset

    # Training cleans whatever it reads, so a copy can keep every step.
    demonstrations = subset(without_excluded(_loaded(options)), **flags.given(options, CHOOSING))
    convert(demonstrations, options.target.expanduser())
    print(f"{options.target}: {len(demonstrations):,} episodes, {demonstrations.num_steps:,} steps")


def _record(options: argparse.Namespace) -> None:
    check_integers(1, **{"--episodes": options.episodes})
    check_integers(0, **{"--seed": options.seed})
    if options.target.suffix.lower() == ".npz":
        raise UserError(
            "Recording writes a folder. Afterwards, 'tfgail demos convert' makes an .npz."
        )
    if options.on_alarm and not options.policy:
        raise UserError("--on_alarm needs the --policy whose alarm hands over to the expert.")
    asks_policy = bool(options.policy) or options.expert not in ("bot", "keyboard")
    quiet_start(tensorflow=asks_policy or _may_need_tensorflow(options))
    from tfgail.assembly.recorder import record, record_corrections

    if (source := _source(options)) is None:
        raise UserError("Name the environment with --env, or with tfgail.train.env in a gin file.")
    target = options.target.expanduser()
    arguments = target, source, options.expert, options.episodes, options.seed
    if options.policy:
        added, total = record_corrections(*arguments, options.policy, on_alarm=options.on_alarm)
        print(f"{options.target}: {added:,} corrections recorded, {total:,} in all")
        return
    added, total = record(*arguments)
    print(f"{options.target}: {added:,} episodes recorded, {total:,} in all")
