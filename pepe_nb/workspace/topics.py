"""Traffic over time: what users ask for, and what changed."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pepe_nb.errors import PepeError
from pepe_nb.notes import one_warning
from pepe_nb.store.filters import Names, Topics, TraceFilter, When
from pepe_nb.workspace.curating import Curating, how_many

if TYPE_CHECKING:
    from pandas import DataFrame

    from pepe_nb.models.model import Model

TOPICS = {
    "topic": "int64",
    "name": "str",
    "conversations": "int64",
    "share": "float64",
    "bad_share": "float64",
    "cases": "int64",
    "examples": "object",
    "labelled": "int64",
    "example": "str",
    "covered_by": "object",
}
CHANGES = {
    "what": "str",
    "kind": "str",
    "before": "float64",
    "after": "float64",
    "p_value": "float64",
    "cases": "Int64",
    "examples": "object",
    "verdict": "str",
    "n_before": "int64",
    "n_after": "int64",
    "baseline": "str",
    "versus": "str",
    "topic": "Int64",
}


class OverTime(Curating):
    @one_warning
    def topics(
        self,
        n: int | None = None,
        *,
        agent: Names = None,
        source: Names = None,
        outcome: Names = None,
        tool: Names = None,
        project: Names = None,
        search: str | None = None,
        find: str | None = None,
        since: When = None,
        until: When = None,
        conversation: Names = None,
        label: Names = None,
        flag: Names = None,
        topic: Topics = None,
        meta: Mapping[str, Any] | None = None,
        examples: int = 3,
        embedding: str | os.PathLike[str] | None = None,
        name_with: "Model | str | None" = None,
        regroup: bool = False,
        progress: bool = True,
    ) -> "DataFrame":
        """Conversations grouped by what the user wanted: a row for each topic, the largest first.

        Topics are made from all of the home's real traffic, and stored. Later conversations join them or
        form new ones. The filters, which are those of `traces`, choose the conversations that are counted.

        Args:
            n: How many topics; by default the texts decide. Another number than last time regroups.
            examples: How many ids of typical conversations each row lists.
            embedding: A sentence model in ONNX form, as a folder or a name on the Hugging Face Hub; or
                `"words"` for none. By default it is the one used last time; at first, a small English model
                if the extra `topics` is installed. Another than last time regroups.
            name_with: A model that rewords the names. It is sent a few requests from each topic.
            regroup: Group everything afresh, which undoes merges. A group that is mostly an earlier topic
                keeps its id, and any name that you gave it.
            progress: Show a bar for a long job, in a notebook or a terminal.

        Returns:
            `topic` (its id), `name`, `conversations` and their `share`. `bad_share` is among the `labelled`
            ones. `cases` counts those in `covered_by`, and `example` is what the first of `examples` asked.
        """
        where = TraceFilter.among(locals())
        from pepe_nb.curation import topics
        from pepe_nb.curation.coverage import covering_cases

        home, examples = self._home, how_many(examples, "examples")
        if n is not None and not (n := how_many(n)):
            raise PepeError("n is the number of topics, so it must be at least 1.")
        stored, named = home.traces.topics.settings(), _embedding_name(embedding)
        if regroup or n not in (None, stored.asked) or named not in (None, stored.embedding):
            topics.regroup(home, n, named, progress=progress)
        else:
            topics.update(home, progress=progress)
        if name_with is not None:
            from pepe_nb.curation.topic_naming import reword

            reword(home, name_with)
        return self._curated(topics.topic_rows(home, where, covering_cases(home), examples), TOPICS)

    @one_warning
    def rename_topic(self, topic: int | str, name: str | None) -> None:
        """Name a topic, which is given by its id or its present name. None brings back its own words."""
        from pepe_nb.curation.topics import rename

        rename(self._home, topic, name)

    @one_warning
    def merge_topics(self, topics: Iterable[int | str], name: str | None = None) -> int:
        """Make these topics one, now and for later traffic. Returns its id, which is that of the first.

        The other ids go on standing for it in filters.
        """
        from pepe_nb.curation.topics import merge

        return merge(self._home, topics if isinstance(topics, int | str) else list(topics), name)

    @one_warning
    def changes(
        self,
        at: When = None,
        *,
        by: str | None = None,
        baseline: str | float | None = None,
        agent: Names = None,
        source: Names = None,
        outcome: Names = None,
        tool: Names = None,
        project: Names = None,
        search: str | None = None,
        find: str | None = None,
        since: When = None,
        until: When = None,
        conversation: Names = None,
        label: Names = None,
        flag: Names = None,
        topic: Topics = None,
        meta: Mapping[str, Any] | None = None,
        examples: int = 3,
    ) -> "DataFrame":
        """What differs between two periods, releases, models or agents. The surest row comes first.

        It tries topics, tools, tool errors, flags, outcomes, labels, turns, cost and time. `p_value` is
        corrected for the number tried. The filters are those of `traces`.

        Args:
            at: Compare the conversations that began before this time with the rest. By default, and without
                `by`, the rest are the last seven days of traffic, in UTC.
            by: Compare by `model`, `agent`, `topic` or a key of `meta` instead.
            baseline: The value of `by` that each other is compared with; by default the one seen first.
            examples: How many conversation ids each row lists, from the side that has more of it.

        Returns:
            `what` and its `kind`. `before` and `after` are shares or means, over `n_before` and `n_after`
            conversations on the sides `baseline` and `versus`. `cases` counts those that cover it. Where
            `p_value` is under 0.05, `verdict` is `worse`, `better`, `uncovered` (a topic or tool that grew
            and has no case) or `changed`.
        """
        where = TraceFilter.among(locals())
        from pepe_nb.curation.changes import changes

        rows = changes(self._home, where, at, by, baseline, how_many(examples, "examples"))
        return self._curated(rows, CHANGES)

    def _has_topics(self) -> bool:
        """Whether any are stored. Making the first ones may take long, and download a model."""
        return bool(self._home.traces.topics.all())

    def _requests(self, ids: Iterable[str]) -> dict[str, str]:
        """What the user asked for in each of these conversations."""
        from pepe_nb.curation.topics import requests

        return requests(self._home, list(ids))

    def _use_topics(self) -> None:
        home = self._home

        def resolve(wanted: Topics) -> None:
            from pepe_nb.curation import topics

            topics.resolve(home, wanted)

        home.traces.update_topics_with(resolve)


def _embedding_name(given: str | os.PathLike[str] | None) -> str | None:
    """As it is stored, so that a folder is found again from anywhere."""
    if given is None:
        return None
    folder = Path(given).expanduser()
    return str(folder.resolve()) if given != "words" and folder.is_dir() else str(given)
