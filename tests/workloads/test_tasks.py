"""Realistic tasks become model-free, and no routine is ever wrong. The model is scripted, and makes no mistakes."""

from contextlib import closing

from stage import Declined, Stage, call_task
from tasks import TASKS

CALLS = 14
FREE_BY = 8


def test_each_task_is_model_free_by_its_eighth_call_and_every_reply_is_right(node):
    with closing(Stage()) as stage:
        server = node("server", *stage.flags("server"))
        caller = node("caller", "--listen", "127.0.0.1:0", "--join", server.status()["addresses"][0])
        server.one("agent", "allow", "default", caller.did)
        histories = {name: run(stage, server, caller, name, task) for name, task in TASKS.items()}
    print(*(f"{history}  {name}" for name, history in histories.items()), sep="\n")
    assert len(histories) >= 20
    assert [name for name, history in histories.items() if "r" not in history[:FREE_BY]] == []


def run(stage, server, caller, name, task):
    """Returns a letter for each call: `r` if no model was asked."""
    stage.task = task
    did = stage.add(server, name, task.skills, task.rules)
    server.one("agent", "allow", name, caller.did)
    history = ""
    for number in range(CALLS):
        request = task.request(number)
        needed = []

        def call(skill, given, needed=needed):
            needed.append(skill)
            return task.skills[skill].run(given)

        stage.runs.clear()
        answer = call_task(caller, did, task, request)
        try:
            expected = task.answer(request, call)
        except Declined:
            assert answer["error"]["code"] == "not_understood", (name, request)
        else:
            assert "result" in answer, (name, request, answer)
            result = answer["result"] | {key: answer["result"][key].split(" Enjoy")[0] for key in task.prose}
            assert result == expected, (name, request, answer)
        assert stage.runs == needed, (name, request)
        history += "r" if answer.get("model_calls") == 0 else "m"
    return history
