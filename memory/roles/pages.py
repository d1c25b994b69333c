"""A page of a job: down the lineage, through the entries, and at last to the holders.

Each step goes by how its pattern stands now, so what came between two pages cannot mislead it.
"""

from itertools import islice

from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.roles import (
    ancestry,
    backlog,
    entries,
    lineage,
    notices,
    ranking,
    reliance,
    standing,
)
from habitus.memory.roles.ancestry import ROUND_TRIP
from habitus.memory.roles.backlog import Job, Link, Place, Visit
from habitus.memory.roles.messages import ByParent, NextRolePage, ParentReleased
from habitus.memory.roles.notices import NOTICES
from habitus.memory.roles.records import (
    ARCHIVE,
    BLUEPRINT,
    CHILDREN,
    ENTRIES,
    HEIRS,
    HOLDERS,
    PATTERNS,
    Entry,
    Pattern,
    blueprint_copy,
    has_toxic_value,
    keys_after,
    parent_id,
    split_parent,
)
from habitus.memory.roles.signals import KeyContested

_ENTRY = 2  # counted in rows: with its place in a ranking, and its output


def start(ctx: HandlerContext, job: Job, values: ByParent) -> None:
    """Small work is done at once and never stored. `values` are for `Backlog.quarantines`."""
    if backlog.last_job(ctx) is not None or not _Page(ctx, job).run():
        backlog.add(ctx, job, values)


def go_on(ctx: HandlerContext, message: NextRolePage) -> None:
    if (job := backlog.take_turn(ctx, message)) is not None:
        page = _Page(ctx, job)
        done = page.run()
        backlog.end_turn(ctx, job, backlog.page_size(ctx.policy) - page.room, done=done)


def follow(ctx: HandlerContext, job: Job, pattern: Pattern, *, changed: bool = True) -> None:
    """Have the job go on to the pattern's children and, if its standing has `changed`, entries."""
    job.links.append(Link(parent_id(ctx.owner, pattern.key), [pattern.digest]))
    if changed:
        job.visits.append(Visit(pattern.key, pattern.digest))
    if job.kind == "quarantine":
        pattern.taken_by = job.id


class _Page:
    def __init__(self, ctx: HandlerContext, job: Job) -> None:
        self.room = backlog.page_size(ctx.policy)  # in rows. A step may overdraw it a little.
        self._ctx, self._job, self._toxic = ctx, job, job.kind == "quarantine"
        self._unfinished = backlog.unfinished(ctx) | {job.id}
        self._news: dict[str, ByParent] = {}  # by heir

    def run(self) -> bool:
        """Whether the job is done."""
        job, done = self._job, False
        while self.room > 0 and not done:
            if job.kind == "purge":
                done = self._purge()
            # Entries wait until there is a page of them, so that they are loaded together.
            elif len(job.visits) >= self.room or (job.visits and not (job.links or job.roots)):
                self._visit_entries()
            elif job.links:
                self._visit_children()
            elif job.roots:
                self._take_roots()
            elif job.doubts:
                self._look_for_cycles()
            else:
                done = not self._toxic or job.more or self._tell_holders()
        if self._toxic:
            notices.warn_heirs(self._ctx, job.cause, self._news, more=job.more or not done)
        else:
            self._release_heirs()
        return done

    def _load_patterns(self, places: list[Place]) -> None:
        self.room -= ROUND_TRIP
        self._ctx.get_many(PATTERNS, [(digest, key) for key, digest in places])

    def _take_roots(self) -> None:
        ctx, job = self._ctx, self._job
        roots, job.roots = job.roots[: self.room], job.roots[self.room :]
        self._load_patterns(roots)
        self.room -= len(roots)
        for key, digest in roots:
            if self._toxic:
                pattern = entries.editable(ctx, key, digest)
                if not _may_survive(ctx, job, pattern) and standing.hide(ctx, pattern, []):
                    follow(ctx, job, pattern)
            elif (stored := ctx.edit(PATTERNS, digest, key)) and stored.is_toxic:
                self._forgive(stored)

    def _forgive(self, pattern: Pattern) -> None:
        """An admin's release, which also forgives the pattern the parents that hold it."""
        if pattern.blamed_after not in self._unfinished:
            for parent in pattern.shown.keys() & pattern.toxic_parents:
                pattern.shown[parent] = dict.fromkeys(pattern.shown[parent], False)
            self._restore(pattern)

    def _restore(self, pattern: Pattern) -> None:
        standing.restore(self._ctx, pattern)
        follow(self._ctx, self._job, pattern)

    def _visit_children(self) -> None:
        ctx = self._ctx
        links = self._job.links = _merged(self._job.links)
        near = links[-self.room :]
        ctx.state.prefetch_groups([ctx.bucket(CHILDREN, link.parent) for link in near])
        found: list[tuple[Link, Place]] = []
        for link in reversed(near):
            ids = keys_after(ctx, CHILDREN, link.parent, link.after, self.room - len(found))
            children = ctx.get_many(CHILDREN, [(one, link.parent) for one in ids])
            if children and (current := self._what_still_holds(link)):
                found += [(current, (child.key, child.digest)) for child in children]
            if len(found) == self.room:
                link.after = ids[-1]
                break
            links.pop()
        self.room -= len(found) + len(near) // 4
        self._load_patterns([place for _, place in found])
        for link, (key, digest) in found:
            if child := ctx.get(PATTERNS, digest, key):
                (self._take if self._toxic else self._clear)(link, child)

    def _what_still_holds(self, link: Link) -> Link | None:
        """A value of this role may have changed its standing again since the link was noted."""
        role_id, key = split_parent(link.parent)
        if role_id != self._ctx.owner:
            return link
        values = reliance.standing(self._ctx, key, link.digests)
        digests = [digest for digest, toxic in values.items() if toxic == self._toxic]
        return replace(link, digests=digests) if digests else None

    def _take(self, link: Link, stored: Pattern) -> None:
        """As `lineage.descent` foretells."""
        ctx, shown = self._ctx, stored.shown.get(link.parent, {})
        taken = [digest for digest in shown if digest in link.digests or not link.digests]
        if shown and not taken:
            return
        child = entries.editable(ctx, stored.key, stored.digest)
        values = child.shown.get(link.parent, {})
        values |= dict.fromkeys(taken, True)
        if all(values.values()):
            changed = standing.hide(ctx, child, [link.parent])
            if changed or child.taken_by not in self._unfinished:
                follow(ctx, self._job, child, changed=changed)

    def _clear(self, link: Link, stored: Pattern) -> None:
        ctx, parent = self._ctx, link.parent
        child = entries.editable(ctx, stored.key, stored.digest)
        values = child.shown.get(parent, {})
        cleared = [digest for digest in values if digest in link.digests or not link.digests]
        if parent in child.toxic_parents and (
            cleared if lineage.all_toxic(values) else not self._keeps_a_toxic_value(link)
        ):
            child.toxic_parents.remove(parent)
            if not (child.blamed or child.toxic_parents):
                self._restore(child)
            elif not child.blamed:
                self._job.doubts.append((child.key, child.digest))
        values |= dict.fromkeys(cleared, False)

    def _keeps_a_toxic_value(self, link: Link) -> bool:
        role_id, key = split_parent(link.parent)
        return has_toxic_value(self._ctx, key) if role_id == self._ctx.owner else link.partly

    def _look_for_cycles(self) -> None:
        """Only now that all else is released, as most doubts have gone by then."""
        ctx, job = self._ctx, self._job
        self._load_patterns(job.doubts[-self.room :])
        while job.doubts and not job.links:
            key, digest = job.doubts.pop()
            self.room -= 1
            if (pattern := ctx.get(PATTERNS, digest, key)) and pattern.is_toxic:
                held, spent = ancestry.is_held(ctx, pattern)
                self.room -= spent
                if not held:
                    self._restore(entries.editable(ctx, key, digest))
            if self.room <= 0:
                break

    def _load_holders(self) -> list[tuple[Visit, Pattern | None]]:
        ctx, visits = self._ctx, self._job.visits[: -(-self.room // _ENTRY)]
        self._load_patterns([(visit.key, visit.digest) for visit in visits])
        found = [(visit, ctx.get(PATTERNS, visit.digest, visit.key)) for visit in visits]
        buckets = [ctx.bucket(HOLDERS, pattern.id) for _, pattern in found if pattern]
        if self._job.kind == "purge":
            buckets += [ctx.bucket(ARCHIVE, visit.key) for visit in visits]
        else:
            buckets += [ctx.bucket(HEIRS, visit.key) for visit in visits]
        if not self._toxic:  # for its rivals
            buckets += [ctx.bucket(PATTERNS, visit.key) for visit in visits]
        ctx.state.prefetch_groups(buckets)
        ctx.get_many(ENTRIES, [(visit.key, BLUEPRINT) for visit in visits])
        return found

    def _visit_entries(self) -> None:
        ctx, most = self._ctx, -(-self.room // _ENTRY)
        places: list[tuple[str, str]] = []
        ended: list[Pattern | None] = []
        for visit, pattern in self._load_holders():
            if pattern is not None:
                holders = keys_after(ctx, HOLDERS, pattern.id, visit.after, most - len(places))
                places += [(visit.key, holder) for holder in holders]
                if not visit.after:
                    self._note_for_heirs(pattern)
                    places += [(visit.key, BLUEPRINT)] if blueprint_copy(ctx, pattern) else []
                if holders and keys_after(ctx, HOLDERS, pattern.id, holders[-1], 1):
                    visit.after = holders[-1]
                    break
            ended.append(pattern)
            if len(places) >= most:
                break
        del self._job.visits[: len(ended)]
        self.room -= _ENTRY * max(len(places), len(ended))
        self._mark_entries(ctx.get_many(ENTRIES, places))
        if not self._toxic:
            for pattern in filter(None, ended):
                entries.tidy(ctx, entries.editable(ctx, pattern.key, pattern.digest))
            for key in dict.fromkeys(pattern.key for pattern in ended if pattern):
                ctx.announce(KeyContested(key))

    def _mark_entries(self, found: list[Entry]) -> None:
        """Only in the job's own direction: a later job sees to a pattern that has turned again."""
        ctx, toxic, cause = self._ctx, self._toxic, self._job.cause
        ranking.load_for(ctx, found)
        if toxic:
            ctx.get_many(NOTICES, {(entry.group, cause) for entry in found})
        for entry in found:
            pattern = ctx.get(PATTERNS, entry.digest, entry.key)
            if pattern is not None and pattern.is_toxic == toxic != entry.is_toxic:
                edited = ctx.edit(ENTRIES, entry.key, entry.group) or entry
                standing.mark(ctx, edited, cause, toxic=toxic)

    def _note_for_heirs(self, pattern: Pattern) -> None:
        ctx = self._ctx
        if pattern.is_toxic == self._toxic and ctx.count(HEIRS, pattern.key):
            parent = parent_id(ctx.owner, pattern.key)
            for heir in ctx.scan(HEIRS, pattern.key):
                self.room -= 1
                values = self._news.setdefault(heir.role_id, {})
                values.setdefault(parent, []).append(pattern.digest)

    def _release_heirs(self) -> None:
        ctx = self._ctx
        for role_id, values in self._news.items():
            partly = [parent for parent in values if has_toxic_value(ctx, split_parent(parent)[1])]
            first, *others = values
            message = ParentReleased(parent=first, digests=values[first], partly=first in partly)
            message.others = [(one, values[one], one in partly) for one in others]
            ctx.send_to_role(role_id, message)

    def _tell_holders(self) -> bool:
        """Whether all have been told."""
        ctx, cause = self._ctx, self._job.cause
        actors = keys_after(ctx, NOTICES, cause, "", self.room)
        self.room -= len(actors)
        for notice in ctx.get_many(NOTICES, [(actor, cause) for actor in actors]):
            notices.send(ctx, notice)
        return not ctx.count(NOTICES, cause)

    def _purge(self) -> bool:
        """Whether all are gone."""
        ctx, visits = self._ctx, self._job.visits
        found = self._load_holders()
        places = (
            (pattern.key, holder)
            for _, pattern in found
            if pattern is not None
            for holder in keys_after(ctx, HOLDERS, pattern.id, "", len(found))
        )
        ranking.load_for(ctx, ctx.get_many(ENTRIES, islice(places, len(found))))
        purged = []
        for visit, stored in found:
            # A release, and perhaps a new quarantine with a `due` of its own, may have come first.
            if stored is not None and stored.is_toxic and stored.due is None:
                most = max(1, self.room // _ENTRY)
                rows = stored.holders + ctx.count(ARCHIVE, visit.key)
                self.room -= _ENTRY * min(most, max(1, rows))
                pattern = entries.editable(ctx, visit.key, visit.digest)
                if (after := standing.purge_some(ctx, pattern, visit.after, most)) is not None:
                    visit.after = after
                    break
                purged.append(visit.key)
            del visits[0]
            if self.room <= 0:
                break
        for key in dict.fromkeys(purged):
            ctx.announce(KeyContested(key))
        return not visits


def _merged(links: list[Link]) -> list[Link]:
    """Values of one key share a walk through its children, if they are as far along."""
    found: dict[tuple[str, str], Link] = {}
    for link in links:
        if (other := found.setdefault((link.parent, link.after), link)) is not link:
            other.digests = other.digests + link.digests
    return list(found.values())


def _may_survive(ctx: HandlerContext, job: Job, pattern: Pattern) -> bool:
    """Then it is for a later page of the failure itself to count the strike, and decide."""
    survivable = job.more and ctx.policy.toxic_failures_survived > 0
    return survivable and blueprint_copy(ctx, pattern) is not None
