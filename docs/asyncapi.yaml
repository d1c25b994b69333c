asyncapi: 3.0.0
info: {title: habitus, version: 0.2.0.dev0, description: 'Engines publish events, and habitus answers on the output topics. Every input topic takes every type of
    event. An output may be delivered again, with the same `id`.'}
defaultContentType: application/json
channels:
  step-started:
    address: habitus.step-started
    messages:
      step-started: {$ref: '#/components/messages/step-started'}
  step-failed:
    address: habitus.step-failed
    messages:
      step-failed: {$ref: '#/components/messages/step-failed'}
  decision-made:
    address: habitus.decision-made
    messages:
      decision-made: {$ref: '#/components/messages/decision-made'}
  step-completed:
    address: habitus.step-completed
    messages:
      step-completed: {$ref: '#/components/messages/step-completed'}
  uow-completed:
    address: habitus.uow-completed
    messages:
      uow-completed: {$ref: '#/components/messages/uow-completed'}
  events:
    address: habitus.events
    messages:
      tick: {$ref: '#/components/messages/tick'}
      step-started:
        name: step-started
        payload:
          allOf:
          - {$ref: '#/components/schemas/StepStarted'}
          - required: [type]
        summary: A step is about to run. `data` is its input.
        bindings:
          kafka:
            key: {type: string, description: The event's `user_id`.}
      step-completed:
        name: step-completed
        payload:
          allOf:
          - {$ref: '#/components/schemas/StepCompleted'}
          - required: [type]
        summary: A step ran. `data` is its output.
        bindings:
          kafka:
            key: {type: string, description: The event's `user_id`.}
      step-failed:
        name: step-failed
        payload:
          allOf:
          - {$ref: '#/components/schemas/StepFailed'}
          - required: [type]
        summary: An attempt at a step failed.
        bindings:
          kafka:
            key: {type: string, description: The event's `user_id`.}
      step-abandoned: {$ref: '#/components/messages/step-abandoned'}
      decision-made:
        name: decision-made
        payload:
          allOf:
          - {$ref: '#/components/schemas/DecisionMade'}
          - required: [type]
        summary: A person answers a question, or volunteers the answer for an empty field.
        bindings:
          kafka:
            key: {type: string, description: The event's `user_id`.}
      uow-completed:
        name: uow-completed
        payload:
          allOf:
          - {$ref: '#/components/schemas/UowCompleted'}
          - required: [type]
        summary: A unit of work ended.
        bindings:
          kafka:
            key: {type: string, description: The event's `user_id`.}
      rule-saved: {$ref: '#/components/messages/rule-saved'}
      rule-deleted: {$ref: '#/components/messages/rule-deleted'}
      rule-edited: {$ref: '#/components/messages/rule-edited'}
      rule-restored: {$ref: '#/components/messages/rule-restored'}
      insight-applied: {$ref: '#/components/messages/insight-applied'}
      insight-dismissed: {$ref: '#/components/messages/insight-dismissed'}
      shadow-mode-set: {$ref: '#/components/messages/shadow-mode-set'}
      cache-invalidated: {$ref: '#/components/messages/cache-invalidated'}
      dependency-paused: {$ref: '#/components/messages/dependency-paused'}
      dependency-resumed: {$ref: '#/components/messages/dependency-resumed'}
      uow-checked-out: {$ref: '#/components/messages/uow-checked-out'}
      scratch-written: {$ref: '#/components/messages/scratch-written'}
      result-flagged: {$ref: '#/components/messages/result-flagged'}
      memory-restored: {$ref: '#/components/messages/memory-restored'}
      memory-quarantined: {$ref: '#/components/messages/memory-quarantined'}
      memory-released: {$ref: '#/components/messages/memory-released'}
      promotion-approved: {$ref: '#/components/messages/promotion-approved'}
      promotion-rejected: {$ref: '#/components/messages/promotion-rejected'}
      procedure-saved: {$ref: '#/components/messages/procedure-saved'}
      procedure-deleted: {$ref: '#/components/messages/procedure-deleted'}
      shortcut-deleted: {$ref: '#/components/messages/shortcut-deleted'}
      utterance: {$ref: '#/components/messages/utterance'}
      procedure-published: {$ref: '#/components/messages/procedure-published'}
      procedure-withdrawn: {$ref: '#/components/messages/procedure-withdrawn'}
      procedure-voted: {$ref: '#/components/messages/procedure-voted'}
      conversation-turn: {$ref: '#/components/messages/conversation-turn'}
      recall-feedback: {$ref: '#/components/messages/recall-feedback'}
      recall-served: {$ref: '#/components/messages/recall-served'}
      playbook-evolved: {$ref: '#/components/messages/playbook-evolved'}
      playbook-rolled-back: {$ref: '#/components/messages/playbook-rolled-back'}
      bullet-deleted: {$ref: '#/components/messages/bullet-deleted'}
      memories-compressed: {$ref: '#/components/messages/memories-compressed'}
      memories-indexed: {$ref: '#/components/messages/memories-indexed'}
      memories-embedded: {$ref: '#/components/messages/memories-embedded'}
      vectors-dropped: {$ref: '#/components/messages/vectors-dropped'}
      day-digested: {$ref: '#/components/messages/day-digested'}
      user-erased: {$ref: '#/components/messages/user-erased'}
      spans-observed: {$ref: '#/components/messages/spans-observed'}
  memory-changes:
    address: habitus.memory-changes
    messages:
      dependency-changed: {$ref: '#/components/messages/dependency-changed'}
      procedure-changed: {$ref: '#/components/messages/procedure-changed'}
      playbook-changed: {$ref: '#/components/messages/playbook-changed'}
      rule-changed: {$ref: '#/components/messages/rule-changed'}
      memory-changed: {$ref: '#/components/messages/memory-changed'}
  replies:
    address: habitus.replies
    messages:
      procedure-step: {$ref: '#/components/messages/procedure-step'}
      compression-applied: {$ref: '#/components/messages/compression-applied'}
      daily-digest: {$ref: '#/components/messages/daily-digest'}
      memory-view: {$ref: '#/components/messages/memory-view'}
  rule-commands:
    address: habitus.rule-commands
    messages:
      rule-command: {$ref: '#/components/messages/rule-command'}
  decision-requests:
    address: habitus.decision-requests
    messages:
      decision-request: {$ref: '#/components/messages/decision-request'}
  notifications:
    address: habitus.notifications
    messages:
      notification: {$ref: '#/components/messages/notification'}
  dead-letters:
    address: habitus.dead-letters
    messages:
      dead-letter: {$ref: '#/components/messages/dead-letter'}
operations:
  receive-step-started:
    action: receive
    channel: {$ref: '#/channels/step-started'}
  receive-step-failed:
    action: receive
    channel: {$ref: '#/channels/step-failed'}
  receive-decision-made:
    action: receive
    channel: {$ref: '#/channels/decision-made'}
  receive-step-completed:
    action: receive
    channel: {$ref: '#/channels/step-completed'}
  receive-uow-completed:
    action: receive
    channel: {$ref: '#/channels/uow-completed'}
  receive-events:
    action: receive
    channel: {$ref: '#/channels/events'}
  send-memory-changes:
    action: send
    channel: {$ref: '#/channels/memory-changes'}
  send-replies:
    action: send
    channel: {$ref: '#/channels/replies'}
  send-rule-commands:
    action: send
    channel: {$ref: '#/channels/rule-commands'}
  send-decision-requests:
    action: send
    channel: {$ref: '#/channels/decision-requests'}
  send-notifications:
    action: send
    channel: {$ref: '#/channels/notifications'}
  send-dead-letters:
    action: send
    channel: {$ref: '#/channels/dead-letters'}
components:
  messages:
    tick:
      name: tick
      payload: {$ref: '#/components/schemas/Tick'}
      summary: It is now `time` for this tenant.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    step-started:
      name: step-started
      payload: {$ref: '#/components/schemas/StepStarted'}
      summary: A step is about to run. `data` is its input.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    step-completed:
      name: step-completed
      payload: {$ref: '#/components/schemas/StepCompleted'}
      summary: A step ran. `data` is its output.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    step-failed:
      name: step-failed
      payload: {$ref: '#/components/schemas/StepFailed'}
      summary: An attempt at a step failed.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    step-abandoned:
      name: step-abandoned
      payload: {$ref: '#/components/schemas/StepAbandoned'}
      summary: An attempt neither runs nor waits any more, and has no outcome. It gets no command.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    decision-made:
      name: decision-made
      payload: {$ref: '#/components/schemas/DecisionMade'}
      summary: A person answers a question, or volunteers the answer for an empty field.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    uow-completed:
      name: uow-completed
      payload: {$ref: '#/components/schemas/UowCompleted'}
      summary: A unit of work ended.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    rule-saved:
      name: rule-saved
      payload: {$ref: '#/components/schemas/RuleSaved'}
      summary: Creates or replaces the rule of that id in its scope. `rule` is a `BehaviorRule`.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    rule-deleted:
      name: rule-deleted
      payload: {$ref: '#/components/schemas/RuleDeleted'}
      summary: Removes a rule.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    rule-edited:
      name: rule-edited
      payload: {$ref: '#/components/schemas/RuleEdited'}
      summary: 'Changes part of a rule. `changes` is a JSON merge patch: null removes a key.'
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    rule-restored:
      name: rule-restored
      payload: {$ref: '#/components/schemas/RuleRestored'}
      summary: Saves an earlier version of a rule again, as its newest. The rule may have been deleted.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    insight-applied:
      name: insight-applied
      payload: {$ref: '#/components/schemas/InsightApplied'}
      summary: Creates the rule that an insight proposed.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    insight-dismissed:
      name: insight-dismissed
      payload: {$ref: '#/components/schemas/InsightDismissed'}
      summary: Takes an insight off the list of open ones. It can still be applied.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    shadow-mode-set:
      name: shadow-mode-set
      payload: {$ref: '#/components/schemas/ShadowModeSet'}
      summary: While `enabled`, every rule of the tenant acts as a shadow rule.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    cache-invalidated:
      name: cache-invalidated
      payload: {$ref: '#/components/schemas/CacheInvalidated'}
      summary: Empties the caches of the rules whose `invalidate_on` lists this name.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    dependency-paused:
      name: dependency-paused
      payload: {$ref: '#/components/schemas/DependencyPaused'}
      summary: Holds every start of the plugin, with or without a rule, until `dependency-resumed`.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    dependency-resumed:
      name: dependency-resumed
      payload: {$ref: '#/components/schemas/DependencyResumed'}
      summary: Ends a pause. A dependency that is down is tried again at once.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    uow-checked-out:
      name: uow-checked-out
      payload: {$ref: '#/components/schemas/UowCheckedOut'}
      summary: An actor takes up a unit of work, and asks what the role remembers and what to do next.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    scratch-written:
      name: scratch-written
      payload: {$ref: '#/components/schemas/ScratchWritten'}
      summary: The actor who has a unit of work checked out sets notes on it. A null removes a note.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    result-flagged:
      name: result-flagged
      payload: {$ref: '#/components/schemas/ResultFlagged'}
      summary: An admin says that a finished unit of work was wrong.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    memory-restored:
      name: memory-restored
      payload: {$ref: '#/components/schemas/MemoryRestored'}
      summary: 'An admin brings back an archived entry: `actor_id`''s, or without one the blueprint''s.'
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    memory-quarantined:
      name: memory-quarantined
      payload: {$ref: '#/components/schemas/MemoryQuarantined'}
      summary: An admin quarantines one value of a key or, with no `digest`, all of them.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    memory-released:
      name: memory-released
      payload: {$ref: '#/components/schemas/MemoryReleased'}
      summary: An admin lifts the quarantine of one value of a key or, with no `digest`, of all of them.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    promotion-approved:
      name: promotion-approved
      payload: {$ref: '#/components/schemas/PromotionApproved'}
      summary: An admin lets a held pattern into the blueprint.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    promotion-rejected:
      name: promotion-rejected
      payload: {$ref: '#/components/schemas/PromotionRejected'}
      summary: An admin keeps a held pattern out of the blueprint.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    procedure-saved:
      name: procedure-saved
      payload: {$ref: '#/components/schemas/ProcedureSaved'}
      summary: Stores a `Procedure` under its name. With `replace` false, a name in use is refused.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    procedure-deleted:
      name: procedure-deleted
      payload: {$ref: '#/components/schemas/ProcedureDeleted'}
      summary: Removes one of the user's procedures. Runs that have begun go on.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    shortcut-deleted:
      name: shortcut-deleted
      payload: {$ref: '#/components/schemas/ShortcutDeleted'}
      summary: Forgets a shortcut that the user taught.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    utterance:
      name: utterance
      payload: {$ref: '#/components/schemas/Utterance'}
      summary: 'The user said something: a request, a reply or a shortcut to learn.'
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    procedure-published:
      name: procedure-published
      payload: {$ref: '#/components/schemas/ProcedurePublished'}
      summary: Lists a `Procedure` in the tenant's catalogue, with `user_id` as its author.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    procedure-withdrawn:
      name: procedure-withdrawn
      payload: {$ref: '#/components/schemas/ProcedureWithdrawn'}
      summary: Its author takes a procedure out of the catalogue.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    procedure-voted:
      name: procedure-voted
      payload: {$ref: '#/components/schemas/ProcedureVoted'}
      summary: The user's one vote on a procedure in the catalogue. 0 takes it back.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    conversation-turn:
      name: conversation-turn
      payload: {$ref: '#/components/schemas/ConversationTurn'}
      summary: Something that was said. The event's `id` is the memory's id.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    recall-feedback:
      name: recall-feedback
      payload: {$ref: '#/components/schemas/RecallFeedback'}
      summary: What came of a recall. `used` are the memories that the answer needed, retrieved or not.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    recall-served:
      name: recall-served
      payload: {$ref: '#/components/schemas/RecallServed'}
      summary: A recall that was answered. The event's `id` is the recall's id.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    playbook-evolved:
      name: playbook-evolved
      payload: {$ref: '#/components/schemas/PlaybookEvolved'}
      summary: The result of a run of evolve, with all that a model added to it.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    playbook-rolled-back:
      name: playbook-rolled-back
      payload: {$ref: '#/components/schemas/PlaybookRolledBack'}
      summary: Makes a new version with the bullets of an earlier one.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    bullet-deleted:
      name: bullet-deleted
      payload: {$ref: '#/components/schemas/BulletDeleted'}
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    memories-compressed:
      name: memories-compressed
      payload: {$ref: '#/components/schemas/MemoriesCompressed'}
      summary: A page of the result of a run of compress.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    memories-indexed:
      name: memories-indexed
      payload: {$ref: '#/components/schemas/MemoriesIndexed'}
      summary: Adds a page of the memories that the user's index lacks, such as an earlier release's.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    memories-embedded:
      name: memories-embedded
      payload: {$ref: '#/components/schemas/MemoriesEmbedded'}
      summary: A page of the vectors that a model gave to the memories before the place `through`.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    vectors-dropped:
      name: vectors-dropped
      payload: {$ref: '#/components/schemas/VectorsDropped'}
      summary: Deletes a page of the vectors of a model that is no longer used.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    day-digested:
      name: day-digested
      payload: {$ref: '#/components/schemas/DayDigested'}
      summary: The digest that the schedule made.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    user-erased:
      name: user-erased
      payload: {$ref: '#/components/schemas/UserErased'}
      summary: Forget this user, and their part in what others remember. Earlier events are then refused.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    spans-observed:
      name: spans-observed
      payload: {$ref: '#/components/schemas/SpansObserved'}
      summary: Some spans of the trace `uow_id`, which become a UOW once the trace has settled.
      bindings:
        kafka:
          key: {type: string, description: The event's `user_id`.}
    dependency-changed:
      name: dependency-changed
      payload: {$ref: '#/components/schemas/DependencyChanged'}
      summary: The starts of a plugin go on freely, go on at a learned pace, or are held.
      correlationId: {location: $message.payload#/caused_by}
    procedure-step:
      name: procedure-step
      payload: {$ref: '#/components/schemas/RunStep'}
      summary: What the host should do next. `status` says which further fields there are.
      correlationId: {location: $message.payload#/caused_by}
    procedure-changed:
      name: procedure-changed
      payload: {$ref: '#/components/schemas/ProcedureChanged'}
      summary: One of a user's procedures changed.
      correlationId: {location: $message.payload#/caused_by}
    playbook-changed:
      name: playbook-changed
      payload: {$ref: '#/components/schemas/PlaybookChanged'}
      summary: A user's playbook has a new version.
      correlationId: {location: $message.payload#/caused_by}
    compression-applied:
      name: compression-applied
      payload: {$ref: '#/components/schemas/CompressionApplied'}
      summary: How many memories a page of compress changed.
      correlationId: {location: $message.payload#/caused_by}
    daily-digest:
      name: daily-digest
      payload: {$ref: '#/components/schemas/DailyDigest'}
      summary: The most telling turns of a user's day.
      correlationId: {location: $message.payload#/caused_by}
    rule-command:
      name: rule-command
      payload: {$ref: '#/components/schemas/RuleCommand'}
      summary: The answer to a step event.
      correlationId: {location: $message.payload#/caused_by}
    decision-request:
      name: decision-request
      payload: {$ref: '#/components/schemas/DecisionRequest'}
      summary: A question for a person. Answer it with `decision-made`.
      correlationId: {location: $message.payload#/caused_by}
    rule-changed:
      name: rule-changed
      payload: {$ref: '#/components/schemas/RuleChanged'}
      summary: A rule changed. Of a shared one, `user_id` is who changed it, or empty if nobody did.
      correlationId: {location: $message.payload#/caused_by}
    memory-changed:
      name: memory-changed
      payload: {$ref: '#/components/schemas/MemoryChanged'}
      summary: An entry of a personal playbook or of a role's blueprint changed.
      correlationId: {location: $message.payload#/caused_by}
    notification:
      name: notification
      payload: {$ref: '#/components/schemas/Notification'}
      summary: Something that a person should know.
      correlationId: {location: $message.payload#/caused_by}
    memory-view:
      name: memory-view
      payload: {$ref: '#/components/schemas/MemoryView'}
      summary: What an actor is shown at checkout.
      correlationId: {location: $message.payload#/caused_by}
    dead-letter:
      name: dead-letter
      payload: {$ref: '#/components/schemas/DeadLetter'}
      summary: An event that was refused. `original` is its text, or base64 if that was not UTF-8.
      correlationId: {location: $message.payload#/caused_by}
  schemas:
    BehaviorRule:
      additionalProperties: false
      properties:
        id:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        scope:
          default: user
          enum: [user, role, tenant]
          type: string
        role_id:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        enforced: {default: false, type: boolean}
        agent_id:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        rule_type: {type: string}
        trigger_condition: {$ref: '#/components/schemas/TriggerCondition'}
        action: {$ref: '#/components/schemas/RuleAction'}
        name:
          anyOf:
          - {maxLength: 2200, type: string}
          - {type: 'null'}
        description:
          anyOf:
          - {maxLength: 10000, type: string}
          - {type: 'null'}
        priority: {default: 100, exclusiveMaximum: 2147483648, minimum: -2147483648, type: integer}
        status:
          default: active
          enum: [active, inactive, expired, shadow]
          type: string
        expires_at:
          anyOf:
          - description: RFC 3339, or epoch s or ms
            type: [string, number]
          - {type: 'null'}
        auto_disable: {default: true, type: boolean}
        created_from:
          default: manual
          enum: [user_decision, insight, shadow_agent, manual]
          type: string
        created_from_insight_id:
          anyOf:
          - {maxLength: 4096, minLength: 1, type: string}
          - {type: 'null'}
        created_from_snapshot_id:
          anyOf:
          - {maxLength: 1024, minLength: 1, type: string}
          - {type: 'null'}
        applied_count: {description: 'Set by habitus, and ignored when a rule is saved.'}
        created_at: {description: 'Set by habitus, and ignored when a rule is saved.'}
        deactivated_at: {description: 'Set by habitus, and ignored when a rule is saved.'}
        deactivated_reason: {description: 'Set by habitus, and ignored when a rule is saved.'}
        effectiveness_score: {description: 'Set by habitus, and ignored when a rule is saved.'}
        failure_count: {description: 'Set by habitus, and ignored when a rule is saved.'}
        last_applied_at: {description: 'Set by habitus, and ignored when a rule is saved.'}
        last_applied_execution_id: {description: 'Set by habitus, and ignored when a rule is saved.'}
        success_count: {description: 'Set by habitus, and ignored when a rule is saved.'}
        updated_at: {description: 'Set by habitus, and ignored when a rule is saved.'}
        user_id: {description: 'Set by habitus, and ignored when a rule is saved.'}
        version: {description: 'Set by habitus, and ignored when a rule is saved.'}
      required: [rule_type, trigger_condition, action]
      title: BehaviorRule
      type: object
    Bullet:
      description: 'With no `effect` it is advice for the prompt. With no `when`, code could not read its

        `condition`. The id is empty until the bullet enters a playbook.'
      properties:
        id: {default: '', maxLength: 40, type: string}
        section:
          enum: [retrieval_strategies, context_engineering_rules, common_mistakes]
          type: string
        words: {maxLength: 1000, minLength: 1, type: string}
        correction:
          anyOf:
          - {maxLength: 1000, minLength: 1, type: string}
          - {type: 'null'}
        condition: {default: always, maxLength: 1000, minLength: 1, type: string}
        when:
          anyOf:
          - items: {$ref: '#/components/schemas/Clause'}
            maxItems: 8
            type: array
          - {type: 'null'}
          default: []
        effect:
          anyOf:
          - {$ref: '#/components/schemas/Effect'}
          - {type: 'null'}
        origin:
          default: feedback
          enum: [feedback, model, user]
          type: string
        helpful: {default: 0, maximum: 1000000000000, minimum: 0, type: integer}
        harmful: {default: 0, maximum: 1000000000000, minimum: 0, type: integer}
      required: [section, words]
      title: Bullet
      type: object
    BulletDeleted:
      properties:
        bullet_id:
          maxLength: 255
          minLength: 1
          type: [string, number]
        type: {type: string, const: bullet-deleted}
      required: [type, id, user_id, bullet_id]
      title: BulletDeleted
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    CacheInvalidated:
      description: Empties the caches of the rules whose `invalidate_on` lists this name.
      properties:
        name: {maxLength: 1024, minLength: 1, type: string}
        type: {type: string, const: cache-invalidated}
      required: [type, id, user_id, name]
      title: CacheInvalidated
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    Caller:
      description: A step that cannot end before this one has. Its `uow_id` is by default this one's.
      properties:
        id: {maxLength: 1024, minLength: 1, type: string}
        uow_id:
          anyOf:
          - {maxLength: 1024, minLength: 1, type: string}
          - {type: 'null'}
      required: [id]
      title: Caller
      type: object
    CheckedVerdict:
      description: What a client reported, where the rules as they are would not have given it.
      properties:
        standing:
          enum: [current, outdated, refuted]
          type: string
        verdict:
          enum: [proceed, ask, wait, retry, fail, skip, skip_remaining, stop, fallback, use_cached, approve, reject]
          type: string
        rule_id:
          anyOf:
          - {type: string}
          - {type: 'null'}
        version: {type: integer}
      required: [standing, verdict, rule_id, version]
      title: CheckedVerdict
      type: object
    Clause:
      description: 'Holds if a label of the `context`, a word of the `query`, or the kind of thing that the

        query `names` (a speaker or a date) is one of `values`.'
      properties:
        subject:
          enum: [context, query, names]
          type: string
        key:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        values:
          items: {maxLength: 255, minLength: 1, type: string}
          maxItems: 20
          minItems: 1
          type: array
      required: [subject, values]
      title: Clause
      type: object
    ClientVerdict:
      description: 'What the client decided by itself, from its copy of the rules at `version`.


        `acted` has the ids of the user''s rules that had a part in it.'
      properties:
        verdict:
          enum: [approve, ask, fail, fallback, proceed, reject, retry, skip, skip_remaining, stop, use_cached, wait]
          type: string
        version: {maximum: 9007199254740992, minimum: 0, type: integer}
        rule_id:
          anyOf:
          - {maxLength: 4096, type: string}
          - {type: 'null'}
        delay_ms: {default: 0, maximum: 9007199254740992, minimum: 0, type: integer}
        acted:
          anyOf:
          - items: {maxLength: 1024, minLength: 1, type: string}
            maxItems: 16
            type: array
          - {type: 'null'}
      required: [verdict, version]
      title: ClientVerdict
      type: object
    CompressionApplied:
      additionalProperties: true
      description: How many memories a page of compress changed.
      properties:
        id: {type: string}
        type: {type: string, const: compression-applied}
        time: {type: string, format: date-time}
        tenant: {type: string}
        caused_by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        user_id: {type: string}
        compressed: {type: integer}
      required: [id, type, time, tenant, caused_by, user_id, compressed]
      title: CompressionApplied
      type: object
    Condition:
      description: '`then` came about at `rate` in the `support` UOWs for which `when` holds.'
      properties:
        when: {$ref: '#/components/schemas/When'}
        then: {$ref: '#/components/schemas/Then'}
        rate: {type: number}
        other_rate: {type: number}
        support: {type: integer}
        other_support: {type: integer}
        text: {type: string}
      required: [when, then, rate, other_rate, support, other_support, text]
      title: Condition
      type: object
    Conflict:
      properties:
        type:
          enum: [contradictory_action, redundant]
          type: string
        rule_id: {type: string}
        resolution: {type: string}
        scope:
          anyOf:
          - enum: [role, tenant]
            type: string
          - {type: 'null'}
        role_id:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [type, rule_id, resolution]
      title: Conflict
      type: object
    ConversationTurn:
      description: Something that was said. The event's `id` is the memory's id.
      properties:
        conversation_id:
          maxLength: 1024
          minLength: 1
          type: [string, number]
        role: {maxLength: 255, minLength: 1, type: string}
        text: {type: string}
        speaker:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        type: {type: string, const: conversation-turn}
      required: [type, id, user_id, conversation_id, role, text]
      title: ConversationTurn
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    DailyDigest:
      additionalProperties: true
      description: The most telling turns of a user's day.
      properties:
        id: {type: string}
        type: {type: string, const: daily-digest}
        time: {type: string, format: date-time}
        tenant: {type: string}
        caused_by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        user_id: {type: string}
        date: {type: string}
        highlights:
          items: {additionalProperties: true, type: object}
          type: array
      required: [id, type, time, tenant, caused_by, user_id, date, highlights]
      title: DailyDigest
      type: object
    DataPattern:
      additionalProperties: false
      properties:
        field: {maxLength: 1024, minLength: 1, type: string}
        operator:
          enum: [empty, not_empty, exists, ==, '!=', <, <=, '>', '>=', in, contains]
          type: string
        value: {}
      required: [field, operator]
      title: DataPattern
      type: object
    DayDigested:
      description: The digest that the schedule made.
      properties:
        date: {maxLength: 255, minLength: 1, type: string}
        highlights:
          items: {$ref: '#/components/schemas/Highlight'}
          type: array
        type: {type: string, const: day-digested}
      required: [type, id, user_id, date, highlights]
      title: DayDigested
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    DeadLetter:
      additionalProperties: true
      description: An event that was refused. `original` is its text, or base64 if that was not UTF-8.
      properties:
        id: {type: string}
        type: {type: string, const: dead-letter}
        time: {type: string, format: date-time}
        tenant: {type: string}
        caused_by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        reason:
          enum: [malformed, invalid_event, too_large, invalid_rule, invalid_procedure, private_data, unknown_request, not_found, forbidden, internal_error]
          type: string
        detail: {type: string}
        source: {additionalProperties: true, type: object}
        original: {type: string}
        original_encoding:
          enum: [utf-8, base64]
          type: string
        truncated: {type: boolean}
      required: [id, type, time, tenant, caused_by, reason, detail, source, original, original_encoding, truncated]
      title: DeadLetter
      type: object
    DecisionMade:
      description: 'A person answers a question, or volunteers the answer for an empty field.


        `user_id` is the UOW''s user. `decided_by` names the person, if that is another. The server

        sets `relayed_by` to the kind of key that an answer came through, unless it is the person''s own.'
      properties:
        choice:
          enum: [approve, continue, once, reject, skip, stop]
          type: string
        request_id:
          anyOf:
          - maxLength: 1100
            minLength: 1
            type: [string, number]
          - {type: 'null'}
        step:
          anyOf:
          - {$ref: '#/components/schemas/Step'}
          - {type: 'null'}
        field:
          anyOf:
          - {maxLength: 1024, minLength: 1, type: string}
          - {type: 'null'}
        remember:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
        when:
          anyOf:
          - {$ref: '#/components/schemas/DataPattern'}
          - {type: 'null'}
        step_pattern:
          anyOf:
          - {maxLength: 1024, minLength: 1, type: string}
          - {type: 'null'}
        decided_by:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        comment:
          anyOf:
          - {maxLength: 2000, type: string}
          - {type: 'null'}
        relayed_by:
          anyOf:
          - enum: [admin, engine]
            type: string
          - {type: 'null'}
        type: {type: string, const: decision-made}
      required: [id, user_id, choice]
      title: DecisionMade
      type: object
      anyOf:
      - required: [request_id]
      - required: [step, field]
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    DecisionRequest:
      additionalProperties: true
      description: A question for a person. Answer it with `decision-made`.
      properties:
        id: {type: string}
        type: {type: string, const: decision-request}
        time: {type: string, format: date-time}
        tenant: {type: string}
        caused_by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        request_id: {type: string}
        kind:
          enum: [empty_data, approval]
          type: string
        user_id: {type: string}
        uow_id: {type: string}
        step_id: {type: string}
        field:
          anyOf:
          - {type: string}
          - {type: 'null'}
        title: {type: string}
        options:
          items: {$ref: '#/components/schemas/Option'}
          type: array
        approvers:
          anyOf:
          - items: {type: string}
            type: array
          - {type: 'null'}
        quorum:
          anyOf:
          - {type: integer}
          - {type: 'null'}
        shown:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        rule_id:
          anyOf:
          - {type: string}
          - {type: 'null'}
        closes_at:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [id, type, time, tenant, caused_by, request_id, kind, user_id, uow_id, step_id, field, title, options]
      title: DecisionRequest
      type: object
    DependencyChanged:
      additionalProperties: true
      description: The starts of a plugin go on freely, go on at a learned pace, or are held.
      properties:
        id: {type: string}
        type: {type: string, const: dependency-changed}
        time: {type: string, format: date-time}
        tenant: {type: string}
        caused_by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        plugin: {type: string}
        state:
          enum: [healthy, throttled, down, paused]
          type: string
      required: [id, type, time, tenant, caused_by, plugin, state]
      title: DependencyChanged
      type: object
    DependencyPaused:
      description: Holds every start of the plugin, with or without a rule, until `dependency-resumed`.
      properties:
        plugin: {maxLength: 1024, minLength: 1, type: string}
        type: {type: string, const: dependency-paused}
      required: [type, id, user_id, plugin]
      title: DependencyPaused
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    DependencyResumed:
      description: Ends a pause. A dependency that is down is tried again at once.
      properties:
        plugin: {maxLength: 1024, minLength: 1, type: string}
        type: {type: string, const: dependency-resumed}
      required: [type, id, user_id, plugin]
      title: DependencyResumed
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    Effect:
      description: '`weight` is added to a memory''s score, on a scale where the best match scores 1.'
      properties:
        kind:
          enum: [boost, filter, widen, period, expand]
          type: string
        target: {type: string}
        value:
          anyOf:
          - {maxLength: 1024, minLength: 1, type: string}
          - {type: 'null'}
        weight: {default: 0, maximum: 2.0, minimum: -2.0, type: number}
      required: [kind, target]
      title: Effect
      type: object
    Embedding:
      properties:
        place: {maximum: 1000000000000, minimum: 0, type: integer}
        digest: {description: Of the memory as it was read., maxLength: 255, minLength: 1, type: string}
        vector: {description: 'A signed byte for each dimension, in base64. Its length is 127.', pattern: '^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$',
          type: string}
      required: [place, digest, vector]
      title: Embedding
      type: object
    Error:
      description: '`tries` counts the requests of this attempt, if a library made several by itself.


        An `inner` error came out of a step inside this one, and says nothing of this one''s plugin.'
      properties:
        code:
          anyOf:
          - type: [string, number]
          - {type: 'null'}
        message:
          anyOf:
          - {type: string}
          - {type: 'null'}
        retry_after_ms:
          anyOf:
          - {maximum: 1000000000000000.0, minimum: 0, type: number}
          - {type: 'null'}
        not_started:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
        permanent:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
        tries:
          anyOf:
          - {maximum: 9007199254740992, minimum: 1, type: integer}
          - {type: 'null'}
        inner:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
      title: Error
      type: object
    Evidence:
      description: How a run of evolve came to its result. Scores are on the held-out recalls.
      properties:
        learned_from: {default: 0, maximum: 1000000000000, minimum: 0, type: integer}
        held_out: {default: 0, maximum: 1000000000000, minimum: 0, type: integer}
        score_before:
          anyOf:
          - {type: number}
          - {type: 'null'}
        score_after:
          anyOf:
          - {type: number}
          - {type: 'null'}
        proposed: {default: 0, maximum: 1000000000000, minimum: 0, type: integer}
        note: {default: '', maxLength: 2000, type: string}
      title: Evidence
      type: object
    Highlight:
      properties:
        role: {type: string}
        text: {type: string}
        createdAt: {type: string}
      required: [role, text, createdAt]
      title: Highlight
      type: object
    Hours:
      additionalProperties: false
      properties:
        start: {maximum: 24, minimum: 0, type: number}
        end: {maximum: 24, minimum: 0, type: number}
      required: [start, end]
      title: Hours
      type: object
    Insight:
      description: Something that an actor asks to have remembered.
      properties:
        key:
          minLength: 1
          type: string
          not: {pattern: '^(path:|when:|rule:)'}
        value: {}
        role_id:
          anyOf:
          - maxLength: 255
            minLength: 1
            type: [string, number]
          - {type: 'null'}
        actor_id:
          anyOf:
          - maxLength: 255
            minLength: 1
            type: [string, number]
          - {type: 'null'}
      required: [key, value]
      title: Insight
      type: object
    InsightApplied:
      description: Creates the rule that an insight proposed.
      properties:
        insight_id:
          maxLength: 4096
          minLength: 1
          type: [string, number]
        type: {type: string, const: insight-applied}
      required: [type, id, user_id, insight_id]
      title: InsightApplied
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    InsightDismissed:
      description: Takes an insight off the list of open ones. It can still be applied.
      properties:
        insight_id:
          maxLength: 4096
          minLength: 1
          type: [string, number]
        type: {type: string, const: insight-dismissed}
      required: [type, id, user_id, insight_id]
      title: InsightDismissed
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    MemoriesCompressed:
      description: A page of the result of a run of compress.
      properties:
        merges:
          items: {$ref: '#/components/schemas/Merge'}
          type: array
        type: {type: string, const: memories-compressed}
      required: [type, id, user_id, merges]
      title: MemoriesCompressed
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    MemoriesEmbedded:
      description: A page of the vectors that a model gave to the memories before the place `through`.
      properties:
        model: {maxLength: 64, minLength: 1, type: string}
        dimensions: {maximum: 16384, minimum: 1, type: integer}
        through: {maximum: 1000000000000, minimum: 0, type: integer}
        vectors:
          items: {$ref: '#/components/schemas/Embedding'}
          maxItems: 100
          type: array
        type: {type: string, const: memories-embedded}
      required: [type, id, user_id, model, dimensions, through, vectors]
      title: MemoriesEmbedded
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    MemoriesIndexed:
      description: Adds a page of the memories that the user's index lacks, such as an earlier release's.
      properties:
        type: {type: string, const: memories-indexed}
      required: [type, id, user_id]
      title: MemoriesIndexed
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    MemoryChanged:
      additionalProperties: true
      description: An entry of a personal playbook or of a role's blueprint changed.
      properties:
        id: {type: string}
        type: {type: string, const: memory-changed}
        time: {type: string, format: date-time}
        tenant: {type: string}
        caused_by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        change:
          enum: [harvested, promoted, quarantined, released, archived, purged, withdrawn, restored]
          type: string
        role_id: {type: string}
        context_type:
          enum: [ACTOR, GLOBAL]
          type: string
        context_id: {type: string}
        key: {type: string}
        value: {}
        confidence_score: {type: number}
      required: [id, type, time, tenant, caused_by, change, role_id, context_type, context_id, key, value, confidence_score]
      title: MemoryChanged
      type: object
    MemoryQuarantined:
      description: An admin quarantines one value of a key or, with no `digest`, all of them.
      properties:
        role_id:
          maxLength: 255
          minLength: 1
          type: [string, number]
        key: {minLength: 1, type: string}
        digest:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        type: {type: string, const: memory-quarantined}
      required: [type, id, user_id, role_id, key]
      title: MemoryQuarantined
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    MemoryReleased:
      description: An admin lifts the quarantine of one value of a key or, with no `digest`, of all of them.
      properties:
        role_id:
          maxLength: 255
          minLength: 1
          type: [string, number]
        key: {minLength: 1, type: string}
        digest:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        type: {type: string, const: memory-released}
      required: [type, id, user_id, role_id, key]
      title: MemoryReleased
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    MemoryRestored:
      description: 'An admin brings back an archived entry: `actor_id`''s, or without one the blueprint''s.'
      properties:
        role_id:
          maxLength: 255
          minLength: 1
          type: [string, number]
        key: {minLength: 1, type: string}
        type: {type: string, const: memory-restored}
      required: [type, id, user_id, role_id, key]
      title: MemoryRestored
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    MemoryView:
      additionalProperties: true
      description: What an actor is shown at checkout.
      properties:
        id: {type: string}
        type: {type: string, const: memory-view}
        time: {type: string, format: date-time}
        tenant: {type: string}
        caused_by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        user_id: {type: string}
        uow_id: {type: string}
        role_id: {type: string}
        actor_id: {type: string}
        memory:
          additionalProperties: {$ref: '#/components/schemas/Remembered'}
          type: object
        next:
          items: {$ref: '#/components/schemas/NextStep'}
          type: array
        guidance:
          items: {$ref: '#/components/schemas/Condition'}
          type: array
      required: [id, type, time, tenant, caused_by, user_id, uow_id, role_id, actor_id, memory]
      title: MemoryView
      type: object
    Merge:
      description: The memories at `places` become one, which takes the place and the id of the first.
      properties:
        places:
          items: {maximum: 1000000000000, minimum: 0, type: integer}
          minItems: 1
          type: array
        digest: {description: Of the memories as they were read., maxLength: 255, minLength: 1, type: string}
        text: {type: string}
      required: [places, digest, text]
      title: Merge
      type: object
    Metrics:
      properties:
        duration_ms:
          anyOf:
          - {maximum: 1000000000000000.0, minimum: 0, type: number}
          - {type: 'null'}
        tokens:
          anyOf:
          - {maximum: 1000000000000000.0, minimum: 0, type: number}
          - {type: 'null'}
        cost_usd:
          anyOf:
          - {maximum: 1000000000000000.0, minimum: 0, type: number}
          - {type: 'null'}
      title: Metrics
      type: object
    NextStep:
      description: Of the `among` UOWs that were most like this one, `support` went on to the step.
      properties:
        step: {type: string}
        probability: {type: number}
        support: {type: integer}
        among: {type: integer}
        success_rate: {type: number}
      required: [step, probability, support, among, success_rate]
      title: NextStep
      type: object
    Notification:
      additionalProperties: true
      description: Something that a person should know.
      properties:
        id: {type: string}
        type: {type: string, const: notification}
        time: {type: string, format: date-time}
        tenant: {type: string}
        caused_by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        kind: {type: string}
        user_id: {type: string}
        message: {type: string}
        rule_id:
          anyOf:
          - {type: string}
          - {type: 'null'}
        severity:
          anyOf:
          - {type: string}
          - {type: 'null'}
        insight:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        request:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
      required: [id, type, time, tenant, caused_by, kind, user_id, message]
      title: Notification
      type: object
    Operation:
      properties:
        op:
          enum: [ADD, UPDATE, REMOVE]
          type: string
        bullet: {$ref: '#/components/schemas/Bullet'}
      required: [op, bullet]
      title: Operation
      type: object
    Option:
      properties:
        id: {type: string}
        label: {type: string}
      required: [id, label]
      title: Option
      type: object
    PlaybookChanged:
      additionalProperties: true
      description: A user's playbook has a new version.
      properties:
        id: {type: string}
        type: {type: string, const: playbook-changed}
        time: {type: string, format: date-time}
        tenant: {type: string}
        caused_by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        user_id: {type: string}
        change:
          enum: [evolved, rolled_back, edited]
          type: string
        version: {type: integer}
        operations:
          additionalProperties: {type: integer}
          type: object
      required: [id, type, time, tenant, caused_by, user_id, change, version, operations]
      title: PlaybookChanged
      type: object
    PlaybookEvolved:
      description: The result of a run of evolve, with all that a model added to it.
      properties:
        base_version: {maximum: 1000000000000, minimum: 0, type: integer}
        operations:
          items: {$ref: '#/components/schemas/Operation'}
          type: array
        evidence: {$ref: '#/components/schemas/Evidence'}
        reflected:
          description: Recalls, by number.
          items: {maximum: 1000000000000, minimum: 0, type: integer}
          type: array
        signals: {default: 0, description: How much feedback had arrived at the start., maximum: 1000000000000, minimum: 0, type: integer}
        failed: {default: false, type: boolean}
        type: {type: string, const: playbook-evolved}
      required: [type, id, user_id, base_version]
      title: PlaybookEvolved
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    PlaybookRolledBack:
      description: Makes a new version with the bullets of an earlier one.
      properties:
        version: {maximum: 1000000000000, minimum: 0, type: integer}
        type: {type: string, const: playbook-rolled-back}
      required: [type, id, user_id, version]
      title: PlaybookRolledBack
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    Procedure:
      additionalProperties: true
      properties:
        memory_type:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        rule_type:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        name: {maxLength: 255, minLength: 1, pattern: \S, type: string}
        description:
          anyOf:
          - {maxLength: 4096, type: string}
          - {type: 'null'}
        category:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        trigger_pattern: {maxLength: 4096, minLength: 1, type: string}
        priority:
          anyOf:
          - {maximum: 1000000000.0, minimum: -1000000000.0, type: number}
          - {type: 'null'}
        workflow: {$ref: '#/components/schemas/Workflow'}
        success_criteria:
          anyOf:
          - {maxLength: 4096, type: string}
          - {type: 'null'}
        examples:
          anyOf:
          - items: {maxLength: 4096, type: string}
            maxItems: 100
            type: array
          - {type: 'null'}
      required: [name, trigger_pattern, workflow]
      title: Procedure
      type: object
    ProcedureChanged:
      additionalProperties: true
      description: One of a user's procedures changed.
      properties:
        id: {type: string}
        type: {type: string, const: procedure-changed}
        time: {type: string, format: date-time}
        tenant: {type: string}
        caused_by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        user_id: {type: string}
        change:
          enum: [created, updated, deleted]
          type: string
        name: {type: string}
        warnings:
          items: {$ref: '#/components/schemas/ProcedureWarning'}
          type: array
      required: [id, type, time, tenant, caused_by, user_id, change, name, warnings]
      title: ProcedureChanged
      type: object
    ProcedureDeleted:
      description: Removes one of the user's procedures. Runs that have begun go on.
      properties:
        name: {maxLength: 255, minLength: 1, type: string}
        type: {type: string, const: procedure-deleted}
      required: [type, id, user_id, name]
      title: ProcedureDeleted
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    ProcedurePublished:
      description: Lists a `Procedure` in the tenant's catalogue, with `user_id` as its author.
      properties:
        procedure: {$ref: '#/components/schemas/Procedure'}
        type: {type: string, const: procedure-published}
      required: [type, id, user_id, procedure]
      title: ProcedurePublished
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    ProcedureSaved:
      description: Stores a `Procedure` under its name. With `replace` false, a name in use is refused.
      properties:
        procedure: {$ref: '#/components/schemas/Procedure'}
        replace: {default: true, type: boolean}
        type: {type: string, const: procedure-saved}
      required: [type, id, user_id, procedure]
      title: ProcedureSaved
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    ProcedureStep:
      additionalProperties: true
      description: A tool call, a branch, a loop, a call of another procedure, or a question.
      properties:
        step:
          anyOf:
          - {maximum: 1000000, minimum: 0, type: integer}
          - {type: 'null'}
        action:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        description:
          anyOf:
          - {maxLength: 4096, type: string}
          - {type: 'null'}
        parameters:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        extract_from_user:
          anyOf:
          - items: {maxLength: 255, minLength: 1, type: string}
            type: array
          - {type: 'null'}
        required:
          anyOf:
          - items: {maxLength: 255, minLength: 1, type: string}
            type: array
          - {type: 'null'}
        use_captured:
          anyOf:
          - additionalProperties: {maxLength: 1024, minLength: 1, type: string}
            propertyNames: {maxLength: 255, minLength: 1}
            type: object
          - {type: 'null'}
        capture_result:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        wait_for_user:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
        destructive:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
        condition:
          anyOf:
          - {maxLength: 4096, type: string}
          - {type: 'null'}
        then:
          anyOf:
          - {$ref: '#/components/schemas/ProcedureStep'}
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        else:
          anyOf:
          - {$ref: '#/components/schemas/ProcedureStep'}
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        collection:
          anyOf:
          - {maxLength: 1024, minLength: 1, type: string}
          - items: {}
            type: array
          - {type: 'null'}
        do:
          anyOf:
          - {$ref: '#/components/schemas/ProcedureStep'}
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        as:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        workflow_name:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
      title: ProcedureStep
      type: object
    ProcedureVoted:
      description: The user's one vote on a procedure in the catalogue. 0 takes it back.
      properties:
        name: {maxLength: 255, minLength: 1, type: string}
        vote:
          default: 1
          enum: [-1, 0, 1]
          type: integer
        type: {type: string, const: procedure-voted}
      required: [type, id, user_id, name]
      title: ProcedureVoted
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    ProcedureWarning:
      properties:
        kind:
          enum: [example_missed, too_broad, takes_example, loses_example, unknown_key, unknown_procedure, not_captured, criteria_not_checked]
          type: string
        message: {type: string}
      required: [kind, message]
      title: ProcedureWarning
      type: object
    ProcedureWithdrawn:
      description: Its author takes a procedure out of the catalogue.
      properties:
        name: {maxLength: 255, minLength: 1, type: string}
        type: {type: string, const: procedure-withdrawn}
      required: [type, id, user_id, name]
      title: ProcedureWithdrawn
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    PromotionApproved:
      description: An admin lets a held pattern into the blueprint.
      properties:
        role_id:
          maxLength: 255
          minLength: 1
          type: [string, number]
        key: {minLength: 1, type: string}
        digest:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        type: {type: string, const: promotion-approved}
      required: [type, id, user_id, role_id, key]
      title: PromotionApproved
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    PromotionRejected:
      description: An admin keeps a held pattern out of the blueprint.
      properties:
        role_id:
          maxLength: 255
          minLength: 1
          type: [string, number]
        key: {minLength: 1, type: string}
        digest:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        type: {type: string, const: promotion-rejected}
      required: [type, id, user_id, role_id, key]
      title: PromotionRejected
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    RecallFeedback:
      description: What came of a recall. `used` are the memories that the answer needed, retrieved or not.
      properties:
        recall_id:
          maxLength: 1024
          minLength: 1
          type: [string, number]
        used:
          items: {maxLength: 1024, minLength: 1, type: string}
          maxItems: 1000
          type: array
        outcome:
          anyOf:
          - enum: [abandoned, continued, harmful, helpful]
            type: string
          - {type: 'null'}
        harmful:
          items: {maxLength: 1024, minLength: 1, type: string}
          maxItems: 1000
          type: array
        type: {type: string, const: recall-feedback}
      required: [type, id, user_id, recall_id]
      title: RecallFeedback
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    RecallServed:
      description: A recall that was answered. The event's `id` is the recall's id.
      properties:
        query: {maxLength: 10000, type: string}
        k: {maximum: 1000, minimum: 1, type: integer}
        horizon: {description: How many turns had been stored when it was answered., maximum: 1000000000000, minimum: 0, type: integer}
        served:
          items: {maxLength: 1024, minLength: 1, type: string}
          maxItems: 1000
          type: array
        bullets:
          items: {maxLength: 255, minLength: 1, type: string}
          maxItems: 2000
          type: array
        type: {type: string, const: recall-served}
      required: [type, id, user_id, query, k, horizon, served, bullets]
      title: RecallServed
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    Remembered:
      properties:
        value: {}
        context_type:
          enum: [ACTOR, GLOBAL]
          type: string
        confidence_score: {type: number}
      required: [value, context_type, confidence_score]
      title: Remembered
      type: object
    ResultFlagged:
      description: An admin says that a finished unit of work was wrong.
      properties:
        uow_id:
          maxLength: 1024
          minLength: 1
          type: [string, number]
        type: {type: string, const: result-flagged}
      required: [type, id, user_id, uow_id]
      title: ResultFlagged
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    RuleAction:
      additionalProperties: false
      properties:
        type: {type: string}
        params:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
      required: [type]
      title: RuleAction
      type: object
    RuleChanged:
      additionalProperties: true
      description: A rule changed. Of a shared one, `user_id` is who changed it, or empty if nobody did.
      properties:
        id: {type: string}
        type: {type: string, const: rule-changed}
        time: {type: string, format: date-time}
        tenant: {type: string}
        caused_by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        user_id: {type: string}
        change:
          enum: [created, updated, adapted, disabled, expired, deleted]
          type: string
        rule: {$ref: '#/components/schemas/BehaviorRule'}
        conflicts:
          items: {$ref: '#/components/schemas/Conflict'}
          type: array
      required: [id, type, time, tenant, caused_by, user_id, change, rule, conflicts]
      title: RuleChanged
      type: object
    RuleCommand:
      additionalProperties: true
      description: The answer to a step event.
      properties:
        id: {type: string}
        type: {type: string, const: rule-command}
        time: {type: string, format: date-time}
        tenant: {type: string}
        caused_by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        event_id: {type: string}
        user_id: {type: string}
        uow_id: {type: string}
        step_id: {type: string}
        verdict:
          enum: [proceed, ask, wait, retry, fail, skip, skip_remaining, stop, fallback, use_cached, approve, reject]
          type: string
        rule_id:
          anyOf:
          - {type: string}
          - {type: 'null'}
        delay_ms: {type: integer}
        params: {additionalProperties: true, type: object}
        reason: {type: string}
        rule_scope:
          anyOf:
          - enum: [role, tenant]
            type: string
          - {type: 'null'}
        shadow:
          anyOf:
          - items: {$ref: '#/components/schemas/ShadowVerdict'}
            type: array
          - {type: 'null'}
        client_verdict:
          anyOf:
          - {$ref: '#/components/schemas/CheckedVerdict'}
          - {type: 'null'}
      required: [id, type, time, tenant, caused_by, event_id, user_id, uow_id, step_id, verdict, rule_id, delay_ms, params, reason]
      title: RuleCommand
      type: object
    RuleDeleted:
      description: Removes a rule.
      properties:
        rule_id:
          maxLength: 255
          minLength: 1
          type: [string, number]
        scope:
          anyOf:
          - enum: [role, tenant, user]
            type: string
          - {type: 'null'}
        type: {type: string, const: rule-deleted}
      required: [type, id, user_id, rule_id]
      title: RuleDeleted
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    RuleEdited:
      description: 'Changes part of a rule. `changes` is a JSON merge patch: null removes a key.'
      properties:
        rule_id:
          maxLength: 255
          minLength: 1
          type: [string, number]
        scope:
          anyOf:
          - enum: [role, tenant, user]
            type: string
          - {type: 'null'}
        changes: {type: object}
        type: {type: string, const: rule-edited}
      required: [type, id, user_id, rule_id, changes]
      title: RuleEdited
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    RuleRestored:
      description: Saves an earlier version of a rule again, as its newest. The rule may have been deleted.
      properties:
        rule_id:
          maxLength: 255
          minLength: 1
          type: [string, number]
        scope:
          anyOf:
          - enum: [role, tenant, user]
            type: string
          - {type: 'null'}
        version: {maximum: 9007199254740992, minimum: 1, type: integer}
        type: {type: string, const: rule-restored}
      required: [type, id, user_id, rule_id, version]
      title: RuleRestored
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    RuleSaved:
      description: Creates or replaces the rule of that id in its scope. `rule` is a `BehaviorRule`.
      properties:
        rule: {$ref: '#/components/schemas/BehaviorRule'}
        type: {type: string, const: rule-saved}
      required: [type, id, user_id, rule]
      title: RuleSaved
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    RunMetrics:
      properties:
        times_used: {type: integer}
        success_rate: {type: number}
        avg_duration_ms: {type: integer}
      required: [times_used, success_rate, avg_duration_ms]
      title: RunMetrics
      type: object
    RunStep:
      additionalProperties: true
      description: What the host should do next. `status` says which further fields there are.
      properties:
        id: {type: string}
        type: {type: string, const: procedure-step}
        time: {type: string, format: date-time}
        tenant: {type: string}
        caused_by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        user_id: {type: string}
        uow_id: {type: string}
        procedure:
          anyOf:
          - {type: string}
          - {type: 'null'}
        status:
          enum: [call, confirm, ask, taught, no_match, busy, done, failed, cancelled]
          type: string
        prompt:
          anyOf:
          - {type: string}
          - {type: 'null'}
        message:
          anyOf:
          - {type: string}
          - {type: 'null'}
        step_id:
          anyOf:
          - {type: string}
          - {type: 'null'}
        action:
          anyOf:
          - {type: string}
          - {type: 'null'}
        arguments:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        extract:
          anyOf:
          - items: {type: string}
            type: array
          - {type: 'null'}
        expects:
          anyOf:
          - enum: [yes_no, choice]
            type: string
          - {type: 'null'}
        choices:
          anyOf:
          - items: {}
            type: array
          - {type: 'null'}
        missing:
          anyOf:
          - {type: string}
          - {type: 'null'}
        metrics:
          anyOf:
          - {$ref: '#/components/schemas/RunMetrics'}
          - {type: 'null'}
      required: [id, type, time, tenant, caused_by, user_id, uow_id, procedure, status]
      title: RunStep
      type: object
    ScratchWritten:
      description: The actor who has a unit of work checked out sets notes on it. A null removes a note.
      properties:
        uow_id:
          maxLength: 1024
          minLength: 1
          type: [string, number]
        notes: {type: object}
        type: {type: string, const: scratch-written}
      required: [type, id, user_id, uow_id, notes]
      title: ScratchWritten
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    ShadowModeSet:
      description: While `enabled`, every rule of the tenant acts as a shadow rule.
      properties:
        enabled: {type: boolean}
        type: {type: string, const: shadow-mode-set}
      required: [type, id, user_id, enabled]
      title: ShadowModeSet
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    ShadowVerdict:
      properties:
        rule_id: {type: string}
        verdict:
          enum: [proceed, ask, wait, retry, fail, skip, skip_remaining, stop, fallback, use_cached, approve, reject]
          type: string
      required: [rule_id, verdict]
      title: ShadowVerdict
      type: object
    ShortcutDeleted:
      description: Forgets a shortcut that the user taught.
      properties:
        phrase: {maxLength: 255, minLength: 1, type: string}
        type: {type: string, const: shortcut-deleted}
      required: [type, id, user_id, phrase]
      title: ShortcutDeleted
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    Span:
      description: 'All that is kept of a span, or of one event of a job''s run. Those of one `id` add up.


        `name` is `<plugin>_<action>` if it has a `plugin`. `digest` stands for its arguments, and

        `instance` tells apart the copies of a job. A `job` names its parent''s job in `workflow`.'
      properties:
        id: {maxLength: 255, minLength: 1, type: string}
        kind:
          default: plain
          enum: [agent, entry, job, model, plain, request, tool]
          type: string
        parent_id:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        parent_is_remote: {default: false, type: boolean}
        name:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        plugin:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        effect:
          anyOf:
          - enum: [idempotent, read, write]
            type: string
          - {type: 'null'}
        digest:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        instance:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        start:
          anyOf:
          - {maximum: 9007199254740992, minimum: 0, type: integer}
          - {type: 'null'}
        end:
          anyOf:
          - {maximum: 9007199254740992, minimum: 0, type: integer}
          - {type: 'null'}
        status:
          anyOf:
          - enum: [CANCELLED, COMPLETED, FAILED]
            type: string
          - {type: 'null'}
        error:
          anyOf:
          - {$ref: '#/components/schemas/Error'}
          - {type: 'null'}
        tokens:
          anyOf:
          - {maximum: 1000000000000000.0, minimum: 0, type: number}
          - {type: 'null'}
        service:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        workflow:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        role:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
        attributes:
          anyOf:
          - additionalProperties:
              anyOf:
              - {type: boolean}
              - {type: integer}
              - {type: number}
              - {type: string}
              - {type: 'null'}
            maxProperties: 32
            propertyNames: {maxLength: 255, minLength: 1}
            type: object
          - {type: 'null'}
      required: [id]
      title: Span
      type: object
    SpansObserved:
      description: 'Some spans of the trace `uow_id`, which become a UOW once the trace has settled.


        `actor_id` is the person that they name, if any. `user_id` only places the event on a

        partition, and is best the trace''s id. It gets no command.'
      properties:
        uow_id:
          maxLength: 255
          minLength: 1
          type: [string, number]
        spans:
          items: {$ref: '#/components/schemas/Span'}
          maxItems: 256
          minItems: 1
          type: array
        type: {type: string, const: spans-observed}
      required: [type, id, user_id, uow_id, spans]
      title: SpansObserved
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    Step:
      description: '`variant` tells apart, for a cache, different functions that have one name.


        `show` names the fields of `data` that whoever approves the step is to see.'
      properties:
        id:
          maxLength: 1024
          minLength: 1
          type: [string, number]
        plugin:
          anyOf:
          - {maxLength: 1024, type: string}
          - {type: 'null'}
        action:
          anyOf:
          - {maxLength: 1024, type: string}
          - {type: 'null'}
        type:
          anyOf:
          - {maxLength: 1024, type: string}
          - {type: 'null'}
        bound_by:
          anyOf:
          - {maxLength: 1024, type: string}
          - {type: 'null'}
        effect:
          anyOf:
          - enum: [idempotent, read, write]
            type: string
          - {type: 'null'}
        variant:
          anyOf:
          - {maxLength: 1024, type: string}
          - {type: 'null'}
        callers:
          anyOf:
          - items: {$ref: '#/components/schemas/Caller'}
            maxItems: 256
            type: array
          - {type: 'null'}
        show:
          anyOf:
          - items: {maxLength: 1024, minLength: 1, type: string}
            maxItems: 32
            type: array
          - {type: 'null'}
      required: [id]
      title: Step
      type: object
    StepAbandoned:
      description: An attempt neither runs nor waits any more, and has no outcome. It gets no command.
      properties:
        uow_id:
          maxLength: 1024
          minLength: 1
          type: [string, number]
        step: {$ref: '#/components/schemas/Step'}
        attempt:
          anyOf:
          - {maximum: 9007199254740992, minimum: 1, type: integer}
          - {type: 'null'}
        type: {type: string, const: step-abandoned}
      required: [type, id, user_id, uow_id, step]
      title: StepAbandoned
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    StepCompleted:
      description: A step ran. `data` is its output.
      properties:
        uow_id:
          maxLength: 1024
          minLength: 1
          type: [string, number]
        step: {$ref: '#/components/schemas/Step'}
        attempt:
          anyOf:
          - {maximum: 9007199254740992, minimum: 1, type: integer}
          - {type: 'null'}
        data: {}
        expects:
          anyOf:
          - items: {maxLength: 1024, minLength: 1, type: string}
            type: array
          - {type: 'null'}
        client_verdict:
          anyOf:
          - {$ref: '#/components/schemas/ClientVerdict'}
          - {type: 'null'}
        observed: {default: false, type: boolean}
        metrics:
          anyOf:
          - {$ref: '#/components/schemas/Metrics'}
          - {type: 'null'}
        type: {type: string, const: step-completed}
      required: [id, user_id, uow_id, step]
      title: StepCompleted
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    StepFailed:
      description: An attempt at a step failed.
      properties:
        uow_id:
          maxLength: 1024
          minLength: 1
          type: [string, number]
        step: {$ref: '#/components/schemas/Step'}
        attempt:
          anyOf:
          - {maximum: 9007199254740992, minimum: 1, type: integer}
          - {type: 'null'}
        data: {}
        expects:
          anyOf:
          - items: {maxLength: 1024, minLength: 1, type: string}
            type: array
          - {type: 'null'}
        client_verdict:
          anyOf:
          - {$ref: '#/components/schemas/ClientVerdict'}
          - {type: 'null'}
        observed: {default: false, type: boolean}
        error: {$ref: '#/components/schemas/Error'}
        type: {type: string, const: step-failed}
      required: [id, user_id, uow_id, step, error]
      title: StepFailed
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    StepStarted:
      description: A step is about to run. `data` is its input.
      properties:
        uow_id:
          maxLength: 1024
          minLength: 1
          type: [string, number]
        step: {$ref: '#/components/schemas/Step'}
        attempt:
          anyOf:
          - {maximum: 9007199254740992, minimum: 1, type: integer}
          - {type: 'null'}
        data: {}
        expects:
          anyOf:
          - items: {maxLength: 1024, minLength: 1, type: string}
            type: array
          - {type: 'null'}
        client_verdict:
          anyOf:
          - {$ref: '#/components/schemas/ClientVerdict'}
          - {type: 'null'}
        observed: {default: false, type: boolean}
        type: {type: string, const: step-started}
      required: [id, user_id, uow_id, step]
      title: StepStarted
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    Then:
      description: A step that occurs, a UOW that `failed`, or a step that is `rejected`.
      properties:
        step:
          anyOf:
          - {type: string}
          - {type: 'null'}
        outcome:
          anyOf:
          - enum: [failed, rejected]
            type: string
          - {type: 'null'}
      title: Then
      type: object
    Tick:
      description: It is now `time` for this tenant.
      properties:
        id:
          maxLength: 1024
          minLength: 1
          type: [string, number]
        user_id:
          default: ''
          type: [string, number]
        time:
          description: RFC 3339, or epoch s or ms
          type: [string, number]
        tenant: {default: default, maxLength: 100, minLength: 1, type: string}
        uow_id:
          anyOf:
          - maxLength: 1024
            minLength: 1
            type: [string, number]
          - {type: 'null'}
        agent_id:
          anyOf:
          - maxLength: 255
            minLength: 1
            type: [string, number]
          - {type: 'null'}
        role_id:
          anyOf:
          - maxLength: 255
            minLength: 1
            type: [string, number]
          - {type: 'null'}
        actor_id:
          anyOf:
          - maxLength: 255
            minLength: 1
            type: [string, number]
          - {type: 'null'}
        context:
          anyOf:
          - additionalProperties:
              anyOf:
              - {type: boolean}
              - {type: integer}
              - {type: number}
              - {type: string}
              - {type: 'null'}
            type: object
          - {type: 'null'}
        type: {type: string, const: tick}
      required: [type, id]
      title: Tick
      type: object
    TimeCondition:
      additionalProperties: false
      properties:
        days:
          anyOf:
          - items: {type: string}
            minItems: 1
            type: array
          - {type: 'null'}
        hours:
          anyOf:
          - {$ref: '#/components/schemas/Hours'}
          - {type: 'null'}
        timezone: {default: UTC, type: string}
      title: TimeCondition
      type: object
    TriggerCondition:
      additionalProperties: false
      properties:
        step_pattern:
          anyOf:
          - {maxLength: 4096, minLength: 1, type: string}
          - {type: 'null'}
        data_pattern:
          anyOf:
          - {$ref: '#/components/schemas/DataPattern'}
          - {type: 'null'}
        error_pattern:
          anyOf:
          - {maxLength: 4096, minLength: 1, type: string}
          - {type: 'null'}
        time_condition:
          anyOf:
          - {$ref: '#/components/schemas/TimeCondition'}
          - {type: 'null'}
        context_condition:
          anyOf:
          - additionalProperties:
              anyOf:
              - {type: boolean}
              - {type: integer}
              - {type: number}
              - {type: string}
              - {type: 'null'}
            type: object
          - {type: 'null'}
      title: TriggerCondition
      type: object
    UowCheckedOut:
      description: 'An actor takes up a unit of work, and asks what the role remembers and what to do next.


        It may be sent again at any point of the work. With `guidance_only` it takes nothing up and

        reads no role''s memory, and so needs no `role_id`.'
      properties:
        uow_id:
          maxLength: 1024
          minLength: 1
          type: [string, number]
        limit:
          anyOf:
          - {minimum: 0, type: integer}
          - {type: 'null'}
        attributes:
          anyOf:
          - additionalProperties:
              anyOf:
              - {type: boolean}
              - {type: integer}
              - {type: number}
              - {type: string}
              - {type: 'null'}
            type: object
          - {type: 'null'}
        guidance_only: {default: false, type: boolean}
        type: {type: string, const: uow-checked-out}
      required: [type, id, user_id, uow_id]
      title: UowCheckedOut
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    UowCompleted:
      description: A unit of work ended.
      properties:
        uow_id:
          maxLength: 1024
          minLength: 1
          type: [string, number]
        status:
          enum: [CANCELLED, COMPLETED, FAILED]
          type: string
        remediation: {default: false, type: boolean}
        used_memory:
          anyOf:
          - items: {type: string}
            type: array
          - {type: 'null'}
        attributes:
          anyOf:
          - additionalProperties:
              anyOf:
              - {type: boolean}
              - {type: integer}
              - {type: number}
              - {type: string}
              - {type: 'null'}
            type: object
          - {type: 'null'}
        insights:
          anyOf:
          - items: {$ref: '#/components/schemas/Insight'}
            type: array
          - {type: 'null'}
        observed: {default: false, type: boolean}
        type: {type: string, const: uow-completed}
      required: [id, user_id, uow_id, status]
      title: UowCompleted
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    UserErased:
      description: Forget this user, and their part in what others remember. Earlier events are then refused.
      properties:
        type: {type: string, const: user-erased}
      required: [type, id, user_id]
      title: UserErased
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    Utterance:
      description: 'The user said something: a request, a reply or a shortcut to learn.'
      properties:
        uow_id:
          maxLength: 1024
          minLength: 1
          type: [string, number]
        text: {type: string}
        params:
          anyOf:
          - {type: object}
          - {type: 'null'}
        type: {type: string, const: utterance}
      required: [type, id, user_id, uow_id, text]
      title: Utterance
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    VectorsDropped:
      description: Deletes a page of the vectors of a model that is no longer used.
      properties:
        model: {maxLength: 64, minLength: 1, type: string}
        type: {type: string, const: vectors-dropped}
      required: [type, id, user_id, model]
      title: VectorsDropped
      type: object
      allOf:
      - {$ref: '#/components/schemas/Envelope'}
    When:
      properties:
        field: {type: string}
        operator:
          enum: ['>', '>=', <, <=, ==]
          type: string
        value:
          anyOf:
          - {type: boolean}
          - {type: integer}
          - {type: number}
          - {type: string}
      required: [field, operator, value]
      title: When
      type: object
    Workflow:
      additionalProperties: true
      properties:
        steps:
          items: {$ref: '#/components/schemas/ProcedureStep'}
          maxItems: 200
          minItems: 1
          type: array
        success_criteria:
          anyOf:
          - {maxLength: 4096, type: string}
          - {type: 'null'}
      required: [steps]
      title: Workflow
      type: object
    Envelope:
      type: object
      properties:
        id:
          maxLength: 1024
          minLength: 1
          type: [string, number]
        user_id:
          maxLength: 255
          minLength: 1
          type: [string, number]
        time:
          description: RFC 3339, or epoch s or ms
          type: [string, number]
        tenant: {default: default, maxLength: 100, minLength: 1, type: string}
        uow_id:
          anyOf:
          - maxLength: 1024
            minLength: 1
            type: [string, number]
          - {type: 'null'}
        agent_id:
          anyOf:
          - maxLength: 255
            minLength: 1
            type: [string, number]
          - {type: 'null'}
        role_id:
          anyOf:
          - maxLength: 255
            minLength: 1
            type: [string, number]
          - {type: 'null'}
        actor_id:
          anyOf:
          - maxLength: 255
            minLength: 1
            type: [string, number]
          - {type: 'null'}
        context:
          anyOf:
          - additionalProperties:
              anyOf:
              - {type: boolean}
              - {type: integer}
              - {type: number}
              - {type: string}
              - {type: 'null'}
            type: object
          - {type: 'null'}
