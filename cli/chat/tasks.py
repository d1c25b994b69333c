"""An example task tracker. Its methods are the tools that the templates call."""

from collections import Counter
from dataclasses import dataclass, field

from habitus.schemas.envelope import Json

_TEAM = ("Ada", "Ben", "Chi")
_FIRST_TASKS = ("Kick-off", "Requirements", "First prototype", "Review", "Launch")


class ToolError(Exception):
    pass


@dataclass
class Task:
    id: int
    title: str
    status: str = "todo"
    assignee: str | None = None
    priority: str = "normal"
    idle_days: int = 0
    project_id: int | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def is_open(self) -> bool:
        return self.status not in ("done", "archived")

    @property
    def brief(self) -> Json:
        return {"id": self.id, "title": self.title, "assignee": self.assignee}

    def __str__(self) -> str:
        facts = [self.status, self.assignee or "unassigned", f"{self.priority} priority"]
        facts += [f"idle for {self.idle_days} days"] if self.idle_days else []
        return f"#{self.id} {self.title} ({', '.join(facts + self.notes)})"


class TaskList:
    """Each public method is a tool. Its result's `text` is what the user is shown."""

    def __init__(self) -> None:
        self.projects: dict[int, Json] = {}
        self.tasks = [
            Task(1, "API documentation", "in_progress", "Ada"),
            Task(2, "API testing", "todo", "Ben"),
            Task(3, "API deployment", "blocked", "Ada"),
            Task(4, "Invoice export", "blocked", "Ben"),
            Task(5, "Login redesign", "todo", "Chi", idle_days=45),
            Task(6, "Old wiki migration", "todo", "Ada", idle_days=120),
        ]

    def get_tasks(self, status: str, assignee: str = "", idle_days: int = 0) -> Json:
        tasks = [
            task.brief
            for task in self.tasks
            if (task.is_open if status == "open" else task.status == status)
            and assignee.casefold() in ("", (task.assignee or "").casefold())
            and task.idle_days >= idle_days
        ]
        return {"tasks": tasks, "text": f"{len(tasks)} found"}

    def search_tasks(self, query: str) -> Json:
        found = [t.brief for t in self.tasks if t.is_open and query.lower() in t.title.lower()]
        return {"matches": found, "text": f"{len(found)} found"}

    def count_tasks(self, status: str) -> Json:
        count = len(self.get_tasks(status)["tasks"])
        return {"task_count": count, "text": f"{count} {status}"}

    def show_tasks(self) -> Json:
        return {"text": "\n".join(str(task) for task in self.tasks if task.is_open)}

    def summarize_tasks(self) -> Json:
        counts = Counter(task.status for task in self.tasks if task.is_open)
        return {"text": ", ".join(f"{count} {status}" for status, count in counts.most_common())}

    def calculate_workload(self, tasks: list[Json]) -> Json:
        load = Counter(task["assignee"] for task in tasks)
        person = min(_TEAM, key=load.__getitem__)
        stats = {"least_busy_person": person, "fewest_tasks": load[person]}
        return {"stats": stats, "text": ", ".join(f"{name} has {load[name]}" for name in _TEAM)}

    def draft_titles(self, count: int) -> Json:
        titles = [*_FIRST_TASKS, *(f"Follow-up {n}" for n in range(1, count))][:count]
        return {"titles": titles, "text": ", ".join(titles)}

    def create_task(
        self,
        title: str,
        assignee: str | None = None,
        priority: str = "normal",
        project_id: int | None = None,
    ) -> Json:
        task = Task(len(self.tasks) + 1, title, "todo", assignee, priority, project_id=project_id)
        self.tasks.append(task)
        return {"task_id": task.id, "text": str(task)}

    def start_task(self, task_id: int) -> Json:
        return self._change(task_id, status="in_progress")

    def complete_task(self, task_id: int) -> Json:
        return self._change(task_id, status="done")

    def archive_task(self, task: Json) -> Json:
        return self._change(task["id"], status="archived")

    def update_task(self, task: Json, priority: str = "", assignee: str = "") -> Json:
        return self._change(task["id"], priority=priority, assignee=assignee)

    def add_note(self, task: Json, text: str) -> Json:
        self._task(task["id"]).notes.append(text)
        return self._change(task["id"])

    def create_project(self, name: str, sprint_weeks: int = 2) -> Json:
        if any(project["name"] == name for project in self.projects.values()):
            raise ToolError(f"there is already a project {name}")
        project_id = len(self.projects) + 1
        self.projects[project_id] = {"name": name, "sprint_weeks": sprint_weeks}
        return {"project_id": project_id, "text": f"project {project_id}, {name}"}

    def assign_team(self, project_id: int, team: str) -> Json:
        self.projects[project_id]["team"] = team
        return {"text": f"{self.projects[project_id]['name']} goes to the {team} team"}

    def instruction(self, text: str) -> Json:
        return {"text": f"a host with a model would now do this: {text}"}

    def _task(self, task_id: int) -> Task:
        for task in self.tasks:
            if task.id == task_id:
                return task
        raise ToolError(f"there is no task {task_id}")

    def _change(self, task_id: int, **changes: str) -> Json:
        task = self._task(task_id)
        task.idle_days = 0
        for name, value in changes.items():
            setattr(task, name, value or getattr(task, name))
        return {"status": task.status, "text": str(task)}
