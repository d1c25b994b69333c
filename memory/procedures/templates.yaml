# Ready-made procedures for a task tracker. ${name} is filled from `parameters` at install.

- id: create-and-start
  pattern: chaining
  procedure:
    name: Create and Start Task
    category: task management
    description: Creates a task and starts it at once.
    trigger_pattern: '\bcreate (?:an? |the )?(?:new )?task\b(?: (?:for|called|to))?(?: (?P<title>.+?))??,?\s+(?:and then|then|and)\s+start\b'
    examples:
      - Create a task for API docs, then start it
      - Create task and start working on it
    workflow:
      steps:
        - action: create_task
          extract_from_user: [title, assignee, priority]
          required: [title]
          capture_result: task_id
        - action: start_task
          use_captured: {task_id: step_1.task_id}
          capture_result: status
      success_criteria: step_2.status == "in_progress"

- id: find-and-complete
  pattern: search and action
  procedure:
    name: Find and Complete Task
    category: task management
    description: Finds the tasks that match, and completes the one that is meant.
    trigger_pattern: '\b(?:complete|finish|close) (?:the |my )?(?P<query>.+?) task\b'
    examples:
      - Complete the API task
      - Finish my invoice task
    workflow:
      steps:
        - action: search_tasks
          required: [query]
          capture_result: matches
        - action: confirm_selection
          capture_result: task
        - action: complete_task
          use_captured: {task_id: step_2.task.id}
      success_criteria: The chosen task is done.

- id: escalate-blocked
  pattern: batch
  parameters:
    priority: {default: high, description: The priority that blocked tasks get}
    note: {default: Escalated, description: The note that each gets}
  procedure:
    name: Escalate Blocked Tasks
    category: maintenance
    description: Raises the priority of every blocked task, and says so in a note.
    trigger_pattern: '\bescalate\b.*\bblocked\b|\bblocked\b.*\bescalate\b'
    examples:
      - Escalate all blocked tasks
      - Find all blocked tasks and escalate them
    workflow:
      steps:
        - action: get_tasks
          parameters: {status: blocked}
          capture_result: tasks
        - action: confirm_batch
          capture_result: tasks
        - action: for_each
          collection: step_2.tasks
          as: task
          do: {action: update_task, parameters: {priority: '${priority}'}}
        - action: for_each
          collection: step_2.tasks
          as: task
          do: {action: add_note, parameters: {text: '${note}'}}
      success_criteria: Every blocked task has its new priority and a note.

- id: assign-least-busy
  pattern: conditional
  parameters:
    max_open_tasks: {default: 5, description: Nobody with this many open tasks gets another}
  procedure:
    name: Assign to Least Busy
    category: team coordination
    description: Gives a new task to whoever has the fewest, or to nobody if all are full.
    trigger_pattern: '\bassign (?:(?P<title>.+?) )??to (?:the |whoever is )?least busy\b'
    examples:
      - Assign the release notes to whoever is least busy
      - Check workload and assign to least busy
    workflow:
      steps:
        - action: get_tasks
          parameters: {status: open}
          capture_result: tasks
        - action: calculate_workload
          use_captured: {tasks: step_1.tasks}
          capture_result: stats
        - condition: if step_2.stats.fewest_tasks < ${max_open_tasks}
          required: [title]
          capture_result: task_id
          then:
            action: create_task
            use_captured: {assignee: step_2.stats.least_busy_person}
          else: create_task
      success_criteria: step_3.task_id exists

- id: hand-over
  pattern: batch
  procedure:
    name: Hand Over Tasks
    category: team coordination
    description: Moves all of one person's open tasks to another.
    trigger_pattern: '\bhand over (?P<assignee>[\pL\pN_]+)[''’]s (?:tasks|work) to (?P<successor>[\pL\pN_]+)'
    examples:
      - Hand over Ben's tasks to Chi
    workflow:
      steps:
        - action: get_tasks
          parameters: {status: open}
          required: [assignee]
          capture_result: tasks
        - action: for_each
          collection: step_1.tasks
          as: task
          do: {action: update_task, use_captured: {assignee: said.successor}}
      success_criteria: The successor holds every open task.

- id: project-with-tasks
  pattern: cross-entity
  parameters:
    team: {default: core, description: The team that a new project goes to}
  procedure:
    name: Create Project with Tasks
    category: project setup
    description: Creates a project, a task for each thing named, and assigns a team.
    trigger_pattern: '\bcreate (?:an? )?(?:new )?project (?:(?:called |named )?(?P<name>.+?) )??with tasks for (?P<tasks>.+?)(?:,? auto(?:matically)?)?[.!]?$'
    examples:
      - Create project called Mobile App with tasks for research, design, development
      - Create a project with tasks for planning and review
    workflow:
      steps:
        - action: create_project
          required: [name]
          capture_result: project_id
        - action: for_each
          collection: said.tasks
          as: title
          do:
            action: create_task
            use_captured: {project_id: step_1.project_id}
            capture_result: task_id
        - action: assign_team
          parameters: {team: '${team}'}
          use_captured: {project_id: step_1.project_id}
      success_criteria: step_2.task_id not_empty

- id: project-setup
  pattern: cross-entity
  parameters:
    task_count: {default: 3, description: How many first tasks are drafted}
    default_assignee: {default: team_lead, description: Who gets them}
    sprint_duration: {default: 2, description: The length of a sprint in weeks}
  procedure:
    name: Project Setup
    category: project setup
    description: Sets up a project with ${task_count} first tasks for ${default_assignee}.
    trigger_pattern: '\bset up (?:an? |the )?(?:new )?project\b(?: (?:called|named) (?P<name>.+?)(?:,? auto(?:matically)?)?[.!]?$)?'
    examples:
      - Set up a project called Billing
    workflow:
      steps:
        - action: create_project
          parameters: {sprint_weeks: '${sprint_duration}'}
          required: [name]
          capture_result: project_id
        - action: draft_titles
          parameters: {count: '${task_count}'}
          capture_result: titles
        - action: for_each
          collection: step_2.titles
          as: title
          do:
            action: create_task
            parameters: {assignee: '${default_assignee}'}
            use_captured: {project_id: step_1.project_id}
      success_criteria: The project and all its tasks exist.

- id: status-report
  pattern: conditional
  parameters:
    summarize_above: {default: 10, description: More open tasks than this are summed up}
  procedure:
    name: Status Report
    category: reporting
    description: Lists the open tasks, or sums them up if there are many.
    trigger_pattern: '\bstatus report\b'
    examples:
      - Give me a status report
    workflow:
      steps:
        - action: count_tasks
          parameters: {status: open}
          capture_result: task_count
        - condition: if step_1.task_count > ${summarize_above}
          then: summarize_tasks
          else: show_tasks
      success_criteria: The user has seen where the work stands.

- id: archive-stale
  pattern: batch
  parameters:
    idle_days: {default: 30, description: A task untouched for this long is stale}
  procedure:
    name: Archive Stale Tasks
    category: maintenance
    description: Archives the open tasks that nobody has touched for ${idle_days} days.
    trigger_pattern: '\b(?:archive|clean up)\b.*\bstale\b'
    examples:
      - Clean up stale tasks
    workflow:
      steps:
        - action: get_tasks
          parameters: {status: open, idle_days: '${idle_days}'}
          capture_result: tasks
        - action: for_each
          collection: step_1.tasks
          as: task
          do: archive_task
      success_criteria: No stale task is left open.

- id: weekly-review
  pattern: composition
  procedure:
    name: Weekly Review
    category: reporting
    description: Escalates what is blocked, then reports. Needs those two templates installed.
    trigger_pattern: '\bweekly review\b'
    examples:
      - Run the weekly review
    workflow:
      steps:
        - {action: execute_workflow, workflow_name: Escalate Blocked Tasks}
        - {action: execute_workflow, workflow_name: Status Report}
      success_criteria: Nothing blocked is left unescalated, and the report is shown.
