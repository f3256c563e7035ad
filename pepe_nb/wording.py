"""The words of every note, by its code."""

from typing import NamedTuple


class Wording(NamedTuple):
    """How a note reads. The texts are templates over `subject` and the note's facts."""

    do: str  # what to do, if there is anything
    what: str
    routine: bool = False  # nothing may need correcting, so it is no cause for a warning
    on_a_page: str | None = None  # what a widget advises, where `do` is Python or a flag


_SAY_WHAT_SHOULD = "Say what should have happened with expect= (--expect)."

WORDING = {
    # Importing.
    "import_skipped": Wording("", "Skipped {counts}. The first: {reason}"),
    "import_unread": Wording("", "Could not read {parts} of {subject}: {names}."),
    "import_unseen_calls": Wording("", "Tool calls may be missing from {traces} (tools_visible=False)."),
    "import_no_prompt": Wording(
        "Turn on content capture, so that traces can be promoted.",
        "{traces} came with no prompt: the source did not capture the content.",
    ),
    "import_json_prompts": Wording(
        "Name a column of text with columns=, if there is one.",
        "Some prompts of {subject} are JSON, and were kept as JSON.",
        on_a_page="Name a column of text under “How to read a table”, if there is one.",
    ),
    "codex_no_header": Wording(
        "Import its first lines next, to complete it.", "A Codex rollout lacks its first lines: {subject}."
    ),
    "codex_joined": Wording(
        "", "Codex lines with no header were taken for the rest of the session {subject}.", routine=True
    ),
    "codex_no_context": Wording(
        "",
        "A forked Codex rollout leaves its earlier turns in its parent's, so lacks that context: {subject}.",
    ),
    # The store, labels and deleting.
    "trace_unreadable": Wording("", "{why}"),
    "more_traces_unreadable": Wording("", "{more:,} more of Pepe's traces could not be read."),
    "trace_not_recorded": Wording("", "A trace was not recorded: {subject}"),
    "turn_unstorable": Wording("", "A recorded turn can't be stored ({why}). It is kept as {subject}."),
    "no_labels_in_table": Wording("", "The table has no labels, notes or tags, so nothing was stored."),
    "label_without_trace": Wording(
        "If a spreadsheet turned ids into numbers, open the file with that column as text.",
        "No trace or conversation here has the id {subject}. A person's label is kept, and counts once its "
        "trace is imported.",
    ),
    "label_is_newer": Wording(
        "",
        "Left {subject} as changed here since the table was taken. To go back to the table's labels, use "
        "ws.label.",
        routine=True,
    ),
    "case_from_deleted_trace": Wording(
        "Delete or redact {subject} in the suite {suite!r}, and mind your git history.",
        "A case keeps the text of the traces that it was made from.",
    ),
    "trace_stays_in_pepe": Wording(
        "Delete {subject} in Pepe too.",
        "Pepe's own database is never written, so what is there stays, and is still listed.",
    ),
    "suite_not_searched": Wording("", "Suite {subject} may hold cases made from these traces. {why}"),
    "results_emptied": Wording(
        "", "Stored results made from them lost their text and replays ({results:,}).", routine=True
    ),
    "cache_emptied": Wording("", "The response cache was emptied ({responses:,}).", routine=True),
    "suite_not_counted": Wording("", "Suite {subject} was not counted. {why}"),
    "patterns_need_labels": Wording(
        "Pick some conversations to read with ws.sample(), and label them with ws.label or the TraceBrowser.",
        "Patterns need conversations of both kinds, and {bad:,} are labelled bad and {good:,} good.",
    ),
    # Suites and tables of cases.
    "ambiguous_time": Wording(
        "Say whether the day comes first, with dayfirst=True or False (--day-first or --month-first).",
        "At {subject}, the time {time} is ambiguous. Such times are only kept in meta.",
        on_a_page="Choose the order of the dates under “How to read a table” before you upload.",
    ),
    "unread_time": Wording(
        "", "At {subject}, {time} is not a time that can be read. Such times are only kept in meta."
    ),
    "sheet_left_out": Wording("", "{subject} has no prompt column, and was left out."),
    "rows_without_prompt": Wording("", "{rows} had no prompt, and made no case: {subject}."),
    "rows_without_answer": Wording(
        "", "{rows} had no expected answer, and made or changed no case: {subject}."
    ),
    "rows_with_other_checks": Wording("", "{rows} had other checks, but no answer: {subject}."),
    "rows_without_checks": Wording(
        "", "{rows} had no checks, so any reply passes (name a column of answers with expected=): {subject}."
    ),
    "rows_disagree": Wording("", "{rows} repeated an earlier prompt, with another answer: {subject}."),
    "column_not_checked": Wording(
        "Name a column of answers with expected= (--expected), and start any other's header with 'meta.'.",
        "Column {subject} is not checked.",
    ),
    "checks_replaced": Wording("", 'The table\'s checks replaced "{subject}" in {cases}.'),
    "ids_under_other_prompts": Wording(
        "To update cases whose prompt was reworded, import with key={subject} (--key).",
        "Added {cases} whose {subject} the suite has under another prompt.",
    ),
    "broken_suite": Wording("", "{error}"),
    "suite_emptied": Wording("", "The table had no cases, so suite {subject} is now empty. It held {held}."),
    "saved_without_checks": Wording("", "Saved with no checks, so that any reply passes: {subject}."),
    "answer_became_check": Wording(
        "For another check, use ws.import_cases(..., expected=, check=).",
        '{subject} became an "equals" check in {cases}.',
    ),
    "answer_not_checked": Wording(
        "To check it, use ws.import_cases(..., expected=, check=).",
        "{subject} is kept but not checked in {cases}.",
    ),
    "cell_retyped": Wording(
        'If you meant the change, write the cell as a formula for text, such as ="7".',
        "These cells were left as they were, since a spreadsheet retypes such text by itself: {subject}.",
    ),
    "rows_dropped": Wording("", "Removed the cases whose rows were dropped: {subject}.", routine=True),
    "newer_case_kept": Wording(
        "", "Kept the cases added since the table was taken: {subject}.", routine=True
    ),
    "newer_edit_kept": Wording(
        "", "Kept the edits made since the table was taken to {subject}.", routine=True
    ),
    "case_removed_since": Wording(
        "", "Left out the cases removed or reworded since the table was taken: {subject}.", routine=True
    ),
    "unseen_case_kept": Wording(
        "To make the suite exactly as the table is, pass overwrite=True (--overwrite).",
        "The table has no suite_version that this home knows, so the cases that it lacks stay: {subject}.",
    ),
    "setup_edited": Wording("", "The edit to the shared {subject} reached {cases}.", routine=True),
    "setup_split": Wording(
        "To change them all, edit the whole column.",
        "The edit to the shared {subject} reached {cases}, and left {others} with the old one.",
    ),
    "setup_edited_by_hand": Wording(
        "", "In {subject}, the edit to the shared system prompt or tool list reaches {cases}."
    ),
    "setup_from_spare": Wording(
        'If you edited the case that held it, add "shares_setup": "{name}" to that case.',
        "In {subject}, {cases} still take their system prompt and tools from the spare copy in setups/.",
    ),
    "spare_edited": Wording(
        'Make the edit in {suite}, in the first case that has "system_prompt" or "tool_schemas" for {name}.',
        "{subject} is only a spare copy, so the edit to it reaches 0 cases.",
    ),
    "tool_still_named": Wording(
        "Edit these by hand, if they mean the tool.", "{old!r} is still named by {subject}."
    ),
    "cells_cut": Wording(
        "Export as .csv, .jsonl or .parquet to keep them whole.", "Cut {cells} to fit Excel's limit."
    ),
    # Why a run can't become a case.
    "refused_failed": Wording(
        _SAY_WHAT_SHOULD,
        "{subject} can't be promoted: {where}the run failed{cause}, and its case would expect the failure.",
        on_a_page="Write what should have happened.",
    ),
    "refused_outcome": Wording(
        "", "{subject} can't be promoted: {where}the outcome is {outcome!r}, and not ok."
    ),
    "refused_unfinished": Wording(
        _SAY_WHAT_SHOULD,
        "{subject} can't be promoted: {where}{problem}, so it shows no good answer.",
        on_a_page="Write what should have happened.",
    ),
    "refused_bad_label": Wording(
        _SAY_WHAT_SHOULD,
        "{subject} can't be promoted: the run is labelled bad, and its case would expect the failure.",
        on_a_page="Write what should have happened.",
    ),
    "refused_no_prompt": Wording("", "{subject} can't be promoted: {where}there is no prompt to replay."),
    "refused_clipped": Wording(
        "Supply the whole text with prompt= (--prompt).",
        "{subject} can't be promoted: {where}the prompt was clipped when it was recorded.",
        on_a_page="Type the whole of it under “Edit the case first”.",
    ),
    "refused_unseen": Wording(
        "", "{subject} can't be promoted: the tool calls can't all be seen, so the actions are not known."
    ),
    "refused_no_fact": Wording(
        "Give a phrase that the reply must hold, with contains= (--contains).",
        "{subject} can't be promoted: there is no action to assert, and no fact was found in the reply.",
        on_a_page="Give a phrase that the reply must say, under “Edit the case first”.",
    ),
    "refused_outside": Wording(
        "Promote it without state=True, or give the trace's meta a cwd.",
        "{subject} can't be promoted: it changed {path}, which is not inside a copy of the checkout.",
        on_a_page="Untick “Assert the end state”.",
    ),
    "refused_misspelt": Wording("", "{subject} can't be promoted: {reason}"),
    "refused_near_miss": Wording(
        "", "{subject} can't be promoted: expect names {name}, which is not on offer. Did you mean {guess}?"
    ),
    "refused_unwritable": Wording("", "{subject} can't be promoted: {reason}"),
    "refused_replay": Wording(
        "Promote replays by themselves.",
        "{subject} can't be promoted: it is an eval replay among real traffic.",
    ),
    "refused_passes": Wording(
        "Write a check that it fails.",
        "{subject} can't be promoted: the recorded run passes expect, so the case would not catch what went "
        "wrong. It called {tools}.",
    ),
    "refused_unknowable": Wording(
        "", "{subject} can't be promoted: there is no knowing that it fails expect: {reason}."
    ),
    # What a case asserts, and what it leaves free.
    "promoted": Wording("", "Added {added} to {subject!r}{held}.", routine=True),
    "nothing_given": Wording("", "Nothing was promoted, since the frame or list is empty."),
    "lookups_free": Wording("", "Left free as lookups: {subject}.", routine=True),
    "lookups_guessed": Wording(
        "If a lookup changes something, mark it with ws.mark_tools(actions=[...]).",
        "Left free as lookups, by a guess: {subject}.",
        on_a_page="If one changes something, mark it as an action under Tools.",
    ),
    "attempt_not_asserted": Wording(
        "", "An attempt that the tool rejected is not asserted: {subject}.", routine=True
    ),
    "attempt_not_counted": Wording(
        "", "An attempt at {subject} was rejected, and so is no action.", routine=True
    ),
    "left_free": Wording(
        "Edit the case if a value must stay the same.",
        "Left free, since a replay can't repeat them: {subject}.",
        routine=True,
    ),
    "only_particulars": Wording(
        "", "The wording is free, but not its amounts, addresses and names: {subject}.", routine=True
    ),
    "relative_day": Wording("", "The date moves with the day of the run: {subject}.", routine=True),
    "any_order": Wording(
        "Edit the case if the order matters.", "The items may come in any order: {subject}.", routine=True
    ),
    "from_action": Wording(
        "", "The value must be the one that an earlier action returns: {subject}.", routine=True
    ),
    "any_arguments": Wording(
        "Write the arguments that matter into the case.",
        "Any arguments pass for {subject}, since the trace doesn't hold them whole.",
    ),
    "optional_action": Wording(
        "", "Allowed but not required, as it was denied or ran inside a tool: {subject}.", routine=True
    ),
    "provider_action": Wording("", "The provider ran {subject}, so no recording can stand in for it."),
    "facts_found": Wording("", "The reply must have these facts: {subject}.", routine=True),
    "coding_case": Wording(
        "Replay it with environment=pn.Copy(CHECKOUT), and promote with state=True to compare contents too.",
        "A coding session's case asserts which files change and which commands run.",
        routine=True,
        on_a_page="Run it on a copy of the checkout. Tick “Assert the end state” to compare contents too.",
    ),
    "idle_passes": Wording(
        "Add a phrase that the reply must hold.",
        "No action is expected and no lookup is asserted, so an agent that does nothing passes.",
    ),
    "only_names": Wording(
        "Promote with actions=True (--actions) to catch a wrong argument, or an unasked action.",
        "The agent took an action ({subject}), and this case checks only the names of its tools.",
        on_a_page="Tick “Assert its actions” to catch a wrong argument, or an unasked action.",
    ),
    "near_miss": Wording(
        "Did you mean {guess}?", "The checks require {subject}, which the agent isn't known to have."
    ),
    "not_on_offer": Wording("Check the spelling.", "The checks require {subject}, which is not on offer."),
    "tool_not_asserted": Wording("", "{subject} is not asserted: {why}."),
    "recording_fails": Wording("Correct the checks.", "The recorded run itself fails this case: {subject}."),
    "recording_clipped": Wording(
        "If the rest matters, add it to the case's tool_results.",
        "The recording of {subject} was clipped; a replay gets only its start.",
    ),
    "result_missing": Wording(
        "Replay it in an environment, or add the result to the case's tool_results.",
        "The trace holds no result for {subject}, so there is none to replay.",
    ),
    "ends_early": Wording(
        "", "The user's last message got no answer, so the case ends before it.", routine=True
    ),
    "history_kept": Wording(
        "",
        "This turn is from the middle of a conversation, and Pepe's own runner ignores the case's history.",
    ),
    "history_without_results": Wording(
        "Promote with keep_tool_results=True (--keep-tool-results) to keep the earlier tool results too.",
        "This turn is from the middle of a conversation, and the case's history has only its words.",
        on_a_page="Tick “Keep the tool results” to keep the earlier ones too.",
    ),
    "from_replay": Wording("", "This trace is an eval replay, not real traffic.", routine=True),
    "media_missing": Wording(
        "", "A replay lacks the image or file behind {subject}, and gets only that mark."
    ),
    "hook_redacted": Wording(
        "If you have the real prompt, give it with prompt= (--prompt).",
        "A hook redacted this run's text, so the prompt may not be what the user wrote.",
        on_a_page="",
    ),
    "no_final_reply": Wording(
        "", "The run has no final reply; it may have been handed over, or stopped by its step limit."
    ),
    "hides_bundled": Wording(
        "To keep both, use another name.", "Your new suite {subject!r} hides the bundled suite of that name."
    ),
    "already_held": Wording(
        "Add to it with update=True (--update), or remove it first.",
        "Suite {suite!r} already holds this trace as {subject}, which was left as it is.",
    ),
    "open_alike": Wording(
        "To make one case of several runs, use ws.learn([...]) (pepe-nb eval learn).",
        "These open alike, and may be runs of one task: {subject}.",
    ),
    # Learning from several runs.
    "refused_alike": Wording(
        "Check their labels, or promote one with expect= (--expect) to say what went wrong.",
        "No case was learnt: the bad {subject} can't be told apart from the good {good}.",
        on_a_page="Check their labels, or write what should have happened for the bad one.",
    ),
    "refused_unlike": Wording(
        "Give runs of one task.", "No case was learnt: the good {subject} would fail it: {reason}."
    ),
    "refused_no_shared_fact": Wording(
        "Promote one with a phrase that the reply must hold, in contains= (--contains).",
        "No case was learnt: {subject} have no action to assert, and no fact was found in their replies.",
        on_a_page="Promote one with a phrase that the reply must say.",
    ),
    "learnt_optional": Wording(
        "", "Optional, since {did} of the {of} good runs had it: {subject}.", routine=True
    ),
    "learnt_value": Wording("", "{subject} {how}, since the good runs gave {seen}.", routine=True),
    "learnt_amount": Wording(
        "", "The reply must give {subject}, an amount that every good run reported.", routine=True
    ),
    "learnt_either": Wording(
        "", "The good runs share no action, so each one's actions are allowed.", routine=True
    ),
    "tightened": Wording("", "The check {check} is there so that the bad {subject} fails.", routine=True),
    "stricter_case": Wording(
        "Remove it if the learnt case takes its place.",
        "The suite still holds {subject}, made from one of these runs.",
    ),
    # Why a case was left as it is.
    "unaccepted_check": Wording(
        "Edit that check yourself.", "{subject} was not changed: a run can't say what its {check} should be."
    ),
    "unaccepted_run": Wording("", "{subject} was not changed: {reason}."),
    "unaccepted_no_fact": Wording(
        "Give it a phrase yourself.",
        "{subject} was not changed: nothing would be left to assert of the reply.",
    ),
    "unaccepted_stale": Wording("Run it again first.", "{subject} has been edited or removed since the run."),
    "unaccepted_no_verdict": Wording("", "{subject} was not changed: a try that is {status} has no verdict."),
    "unaccepted_tries_differ": Wording(
        "Pass only the rows that you mean, or allow them all with keep_old=True (--keep-old).",
        "{subject} was not changed: its tries did different things.",
        on_a_page="",
    ),
    # Marks.
    "no_such_mark": Wording("Check its name in ws.tools().", "There was no mark {subject} to clear."),
    "mark_near_miss": Wording("Did you mean {guess!r}?", "No tool in your traces is named {subject!r}."),
    "still_asserted": Wording(
        "Promote them again with actions=True and update=True.",
        "In suite {suite!r}, {subject} is still asserted as an action by {cases}.",
        on_a_page="Edit those cases, or promote them again.",
    ),
    # Checks and redaction.
    "calls_unproven": Wording(
        "List the agent's tools with pn.FunctionAgent(function, tools=[...]).",
        "A check that forbids calls passed unproven, since an unmarked tool's call would not be seen.",
        on_a_page="",
    ),
    "judge_saw_part": Wording("", "The judge saw only part of a long record; each cut was marked."),
    "numbers_swapped": Wording(
        "To keep real numbers, pass redact=False (--no-redact).",
        "A stand-in replaces {subject}, since suites go into git.",
        on_a_page="",
    ),
    "personal_data": Wording(
        "Before you commit it, swap personal data for stand-ins: promote it again with redact=True, "
        "update=True (--redact --update).",
        "The case holds {subject}.",
        on_a_page="Suite files are meant for git.",
    ),
    "personal_data_again": Wording("", "Like others in its suite, the case holds {subject}.", routine=True),
    "redacted": Wording("", "A stand-in replaces {subject}."),
    "redaction_limits": Wording(
        "Read the case before you commit it.",
        "Redaction can't find a name, address or birth date that no field names, or a personal story.",
    ),
    # Tools and agents.
    "tool_denied": Wording(
        'To let it run, pass allow_tools=["{subject}"] or --allow-tools {subject}.', "{subject} was denied"
    ),
    "tool_still_running": Wording("", "{subject} was still running when the turn ended"),
    "tools_lent": Wording(
        "Give {agent} the tools that it should have.",
        "It lists none of its own, so these came from the recordings: {subject}.",
    ),
    "no_system_prompt_kept": Wording(
        "", "These cases kept no system prompt, so {agent} has none: {subject}."
    ),
    "no_memory": Wording(
        "Give {subject} a `history` or `context` parameter, or `session` if it keeps its own memory.",
        "It takes only the prompt, so it is told nothing of the earlier turns.",
    ),
    "config_lacks_tools": Wording(
        "",
        "Agent {agent} lists tools that pepe_nb lacks: {subject}. "
        "A replay has them only from recordings or on a Pepe server.",
    ),
    "config_hooks": Wording(
        "",
        "Agent {agent} has hooks ({subject}), which pepe_nb doesn't run: "
        "prompts and tool results reach the model without redaction.",
    ),
    "config_langfuse": Wording(
        "", "Agent {subject} takes its persona from Langfuse; a replay uses the local one."
    ),
    "config_servers": Wording(
        "Allow the MCP servers of agent {agent} ({subject}) with Workspace(allow_exec=True) or --allow-exec.",
        "They are not started, since that may run a command.",
    ),
    "config_misspelt": Wording("", '{where}: "{subject}" is ignored. Did you mean "{guess}"?'),
    "config_unset_variable": Wording(
        "", "Model {model!r}: the variable {subject} is not set, so its part of a header is empty."
    ),
    # Runs.
    "played_as_recorded": Wording(
        "To test your present prompt, pass agent=.",
        "No agent is named, so this replays on the recorded system prompt and tools.",
        on_a_page="",
    ),
    "run_empty_suite": Wording("", "These suites have no cases: {subject}.", routine=True),
    "run_without_checks": Wording("Add a check to {subject}.", "A case with no checks passes any reply."),
    "run_list_as_phrase": Wording(
        "Remove the outer quotes in {subject}.", "There is a list written as one phrase."
    ),
    "run_needs_environment": Wording(
        "Pass environment= (--environment).",
        "These check the state, which needs an environment, so they will be errors: {subject}.",
        on_a_page="Choose an environment.",
    ),
    "run_without_recordings": Wording(
        "Promote {subject} again with keep_tool_results=True.",
        "There are no recorded tool results to replay.",
        on_a_page="Promote {subject} again, with “Keep the tool results” ticked.",
    ),
    "score_without_checks": Wording("Give a check.", "There are no checks, so any reply passes."),
    "rescore_cases_gone": Wording("", "Left out {cases} that the suite no longer has.", routine=True),
    "rescore_cases_new": Wording("Run the suite again.", "This left out {cases} with no stored reply."),
    "resumed_without_version": Wording(
        'To keep finished results on a resume, use pn.FunctionAgent(function, version="1").',
        "Nothing shows whether {subject} has changed, so its finished cases are played again.",
    ),
    "run_diverged": Wording(
        "Give the run an environment, or promote more good runs.",
        "These left their recordings, and so have no verdict: {subject}.",
    ),
    "model_stopped": Wording("", "Stopped {subject}: {reason}"),
    "on_results": Wording("", "{text} ({results})."),
    "on_turn": Wording("", "{text}"),
    "run_unfinished": Wording(
        "Finish the run with resume={subject!r} (--resume {subject}).",
        "{left:,} of {total:,} results are cancelled: {why}.",
        on_a_page="",
    ),
    # Gates, analysis and charts.
    "cases_removed": Wording("", "In the baseline, but removed or not in this run: {subject}."),
    "agent_left_out": Wording("", "The baseline also has {subject}, which this run left out."),
    "known_failure_passes": Wording(
        "Remove the mark known_failure, so that the gate guards what now passes:", "{subject}."
    ),
    "known_failure_fails": Wording("", "Marked known_failure, and still failing: {subject}.", routine=True),
    "passed_without_checks": Wording("Add a check.", "Any reply would have passed {subject}."),
    "edited_between_runs": Wording(
        "Rescore the earlier run.",
        "Two versions count as repeats, since these were edited between the runs: {subject}.",
    ),
    "passed_when_tried_again": Wording("", "Failed, then passed when tried again, so flaky: {subject}."),
    "cases_skipped": Wording("", "Skipped: {subject}.", routine=True),
    "nothing_to_compare": Wording(
        "Run with models=[a, b] or agents={{...}}.",
        "The results hold one {subject}, so there is nothing to compare.",
    ),
    "no_labels_match": Wording(
        "For labels on a conversation's turns or a turn's conversation, pass ws.labels(results.trace_id).",
        "Too few labels: no result with a verdict has one under the id in trace_id.",
    ),
    "few_labels": Wording(
        "Label at least {least} of each, and better 30.",
        "Too few labels to rely on: {bad:,} bad and {good:,} good.",
    ),
    "agrees_by_chance": Wording("", "On {subject}, the verdicts agree no better than chance might."),
    "no_font": Wording(
        "Install a font such as Noto Sans CJK, or use pn.report, whose charts use the reader's own fonts.",
        "No installed font has {subject}, so the chart shows boxes there.",
    ),
    # Topics and changes.
    "too_few_for_topics": Wording(
        "Import more traffic, or read what there is with ws.conversations().",
        "There are too few conversations for topics, which need at least {fewest} in which the user asks for "
        "something. This home has {conversations}.",
        on_a_page="Import more traffic first.",
    ),
    "topics_outgrown": Wording(
        "For finer topics, call ws.topics(regroup=True).",
        "These were made from {founders:,} conversations, and there are now {conversations:,}.",
        routine=True,
    ),
    "named_topic_gone": Wording("", "No new topic is much like {subject}, so that name is no longer in use."),
    "topic_not_reworded": Wording(
        "", "The model gave no short, distinct name for topic {subject}, so its own words stay."
    ),
    "results_without_topics": Wording("", "The results have no column `topic`. {why}"),
    "looks_renamed": Wording(
        "If {subject} is now {new}, update the cases with {call}, or: {command}.",
        "Failing cases expect the first, which the agent no longer uses, and it called the second.",
    ),
    "changes_left_out": Wording("", "Left out {subject} {why}.", routine=True),
}
