"""Gives a session its arm, and commits that before the request goes upstream."""

from msgspec import Struct, structs

from proxy.assignment import routing
from proxy.clients import Caller
from proxy.errors import RequestError
from proxy.protocols import wire
from proxy.protocols.turn import Request
from proxy.server.access import Visitor
from proxy.server.gateway import Gateway
from proxy.sessions.index import Unavailable
from proxy.sessions.matching import Place
from proxy.store.epochs import Epoch
from proxy.store.records import Assignment, Exclusion


class Entry(Struct):
    """A request that an experiment claims, and all that is known of it."""

    experiment: str
    visitor: Visitor
    caller: Caller
    request: Request
    place: Place
    started_at: float

    @property
    def holder(self) -> str | None:
        """The upstream that gave the reply that this request continues."""
        return self.place.anchor.upstream if self.place.anchor else None


async def assignment_for(gateway: Gateway, entry: Entry) -> Assignment:
    existing = entry.place.assignments.get(entry.experiment)
    settles = existing and existing.exclusion == "awaiting_prompt" and entry.caller.kind == "main"
    assignment = await _commit(gateway, entry, existing) if settles or not existing else existing
    gateway.index.remember(assignment)
    if assignment.epoch > gateway.epochs[entry.experiment].number:
        await gateway.refresh()
    return assignment


def undrawn(epoch: Epoch, entry: Entry, exclusion: Exclusion) -> Assignment:
    inherited = entry.place.forked_from.get(entry.experiment)
    arm = inherited.arm if inherited else routing.named_arm(epoch, entry.request.model)
    if entry.request.sealed:
        arm = routing.arm_on(epoch, entry.holder, arm)
    return Assignment(
        session_id=entry.place.session_id,
        experiment=entry.experiment,
        epoch=epoch.number,
        arm=pinned_arm(epoch, entry.visitor) or arm,
        probability=None,
        levels=inherited.levels if inherited else "{}",
        exclusion=exclusion,
        user_name=entry.visitor.user,
        client=entry.caller.client,
        started_at=entry.started_at,
        entry_chars=sum(len(part) for m in entry.request.messages for part in m.parts),
    )


def pinned_arm(epoch: Epoch, visitor: Visitor) -> str | None:
    arm = visitor.pinned_arm
    if arm is not None and arm not in epoch.arms.weights:
        message = f"There is no arm {arm!r} to pin. The arms are: {', '.join(epoch.arms.weights)}"
        raise RequestError(400, "unknown_arm", message)
    return arm


async def _commit(gateway: Gateway, entry: Entry, early: Assignment | None) -> Assignment:
    try:
        while True:
            epoch = gateway.epochs[entry.experiment]
            proposal = _propose(gateway, epoch, entry, early)
            if assignment := await gateway.index.assign(proposal, epoch.number):
                if assignment is proposal and proposal.enrolled:
                    gateway.metrics.count_session(proposal)
                return assignment
            gateway.epochs |= await gateway.index.latest_epochs()
            early = await gateway.index.assignment(proposal.session_id, entry.experiment)
    except Unavailable:
        known = early or gateway.index.recall(entry.place.session_id).get(entry.experiment)
        assignment = known or undrawn(epoch, entry, "outage")
        gateway.index.assign_later(assignment)
        return assignment


def _propose(gateway: Gateway, epoch: Epoch, entry: Entry, early: Assignment | None) -> Assignment:
    """`early` is a draw made for a side request that came before the first prompt."""
    exclusion = _exclusion(gateway, epoch, entry)
    proposal = undrawn(epoch, entry, exclusion or "awaiting_prompt")
    if exclusion:
        return proposal
    if early and early.epoch == epoch.number:
        arm, levels = early.arm, early.levels
    else:
        arm = epoch.arms.draw()
        drawn = {name: f.draw() for name, f in epoch.factors.items() if f.probabilities}
        levels = wire.encode(drawn).decode()
    return structs.replace(
        proposal,
        arm=arm,
        levels=levels,
        probability=epoch.arms.probabilities[arm],
        exclusion=None if entry.caller.kind == "main" else "awaiting_prompt",
    )


def _exclusion(gateway: Gateway, epoch: Epoch, entry: Entry) -> Exclusion | None:
    """Why not to draw. It rests only on what was so before the draw."""
    place, request = entry.place, entry.request
    if entry.visitor.pinned_arm:
        return "pinned"
    if epoch.overrides.promoted:
        return "promoted"
    if place.forked_from:
        return "fork"
    continues = entry.caller.has_history or bool(request.body.get("previous_response_id"))
    began_elsewhere = (continues and not place.anchor) or any(
        assignment.exclusion == "history" for assignment in place.assignments.values()
    )
    if began_elsewhere and not gateway.config.experiments[entry.experiment].enroll_with_history:
        return "history"
    if request.sealed and not routing.arms_share_upstream(epoch, entry.holder):
        return "held_state"
    return None
