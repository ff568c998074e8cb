//! Tracks every event up to the frontier that is not done, by lane, in bounded memory.
//!
//! A lagging lane is stored as one row with a cursor, and the scan does not keep its events. So the state grows with
//! the number of lagging lanes, and never with the number of events that wait in them.

use std::time::Instant;

use foldhash::{HashMap, HashSet};

use super::lane::{Activity, Lag, Lane, Retrying};
use super::step::UnreadRange;
use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::order::Order;
use crate::model::progress::{LaggingLane, LaneId, MAX_LAGGING, Position, Window};

/// Bounds the memory of one subscription's lanes.
#[derive(Clone, Copy)]
pub struct LaneLimits {
    /// The scan stops while the queues hold this many events or bytes. Past half of either, a lane may queue only one
    /// event, which leaves room for other lanes.
    pub events: usize,
    pub bytes: usize,
    /// The most events in one lane's queue.
    pub depth: usize,
    /// The scan stops while this many lanes are lagging.
    pub lagging: usize,
}

impl Default for LaneLimits {
    fn default() -> Self {
        Self { events: 4096, bytes: 16 << 20, depth: 64, lagging: MAX_LAGGING }
    }
}

/// The total size of all lanes' queues.
#[derive(Default)]
struct MemoryUse {
    events: usize,
    bytes: usize,
}

impl MemoryUse {
    fn add(&mut self, event: &Event) {
        self.events += 1;
        self.bytes += event.content.weight();
    }

    fn remove(&mut self, event: &Event) {
        self.events -= 1;
        self.bytes -= event.content.weight();
    }
}

#[derive(Default)]
pub struct Lanes {
    /// The order in force, which differs from the subscription's while a change of order is pending.
    pub order: Order,
    pub limits: LaneLimits,
    lanes: HashMap<LaneId, Lane>,
    /// The open events that are not in memory, in ascending order. They must be read before any lane sends.
    unloaded_open: Vec<Sequence>,
    /// How many events up to the scan's frontier are neither done nor known to be erased.
    undone: i64,
    lagging: usize,
    memory: MemoryUse,
    /// The lanes whose stored row must be written or deleted by the next save.
    changed: HashSet<LaneId>,
}

impl Lanes {
    pub fn restore(position: Position, limits: LaneLimits) -> Self {
        let mut lanes = Self { order: position.order, limits, ..Self::default() };
        if let Some(window) = position.window {
            lanes.unloaded_open = window.open;
            lanes.undone = window.undone;
        }
        lanes
    }

    pub fn restore_lagging(&mut self, id: LaneId, lag: Lag, retrying: Option<Retrying>) {
        self.lanes.insert(id.clone(), Lane { lag: Some(lag), retrying: retrying.map(Box::new), ..Lane::default() });
        self.lagging += 1;
        self.end_lag_if_caught_up(&id);
    }

    /// Drops all lanes and switches to `order`. It keeps `changed`, since the rows of lanes that have just caught up
    /// must still be deleted.
    pub fn begin_order(&mut self, order: Order) {
        *self = Self { order, limits: self.limits, changed: std::mem::take(&mut self.changed), ..Self::default() };
    }

    /// Whether the order in force is `feed`, which has a single lane. That lane is the whole subscription:
    ///
    /// - It takes its events straight from the scan, which waits for it. So it never lags, and can send batches.
    /// - The cursor says all that is done, so there is no window.
    /// - Its pause is the subscription's, so there is no circuit breaker.
    pub fn is_single(&self) -> bool {
        self.order == Order::Feed
    }

    pub fn get(&self, id: &LaneId) -> Option<&Lane> {
        self.lanes.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&LaneId, &Lane)> {
        self.lanes.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty() && self.unloaded_open.is_empty()
    }

    pub fn unloaded_open(&self) -> &[Sequence] {
        &self.unloaded_open
    }

    /// Sets a lane's activity. A finished lane that becomes idle is dropped, and an unknown one that becomes active is
    /// created.
    pub fn set_activity(&mut self, id: &LaneId, activity: Activity) {
        match self.lanes.get_mut(id) {
            Some(lane) if activity == Activity::Idle && lane.is_finished() => {
                self.lanes.remove(id);
            }
            Some(lane) => lane.activity = activity,
            None if activity == Activity::Idle => {}
            None => {
                self.lanes.insert(id.clone(), Lane { activity, ..Lane::default() });
            }
        }
    }

    pub fn is_full(&self) -> bool {
        let LaneLimits { events, bytes, lagging, .. } = self.limits;
        self.memory.events >= events || self.memory.bytes >= bytes || self.lagging >= lagging
    }

    /// Returns how many events a lane's queue may hold at the present memory use.
    pub fn depth(&self) -> usize {
        let has_room = self.memory.events < self.limits.events / 2 && self.memory.bytes < self.limits.bytes / 2;
        if has_room { self.limits.depth } else { 1 }
    }

    /// Puts the scan's next event into its lane, and returns the lane's id if the lane is new.
    ///
    /// An event that the filter rejects is done at once if its lane is empty. Otherwise it is queued, and the filter is
    /// applied when its turn comes.
    pub fn admit(&mut self, event: &Event, is_wanted: impl FnOnce() -> bool) -> Option<LaneId> {
        let id = LaneId::of(event, self.order);
        let depth = self.depth();
        let is_new = !self.lanes.contains_key(&id);
        if (is_new && !is_wanted()) || (event.is_erased && !self.is_single()) {
            return None;
        }
        self.undone += 1;
        let lane = self.lanes.entry(id.clone()).or_default();
        let is_kept = lane.queue.len() < depth && !lane.has_unread();
        if is_kept {
            lane.queue.push_back(event.clone());
            self.memory.add(event);
        } else {
            self.begin_lag(&id);
        }
        if let Some(lag) = self.lanes.get_mut(&id).and_then(|lane| lane.lag.as_mut()) {
            lag.last_passed = event.sequence;
            if is_kept {
                lag.read_through = event.sequence;
            }
        }
        is_new.then_some(id)
    }

    fn begin_lag(&mut self, id: &LaneId) {
        let Some(lane) = self.lanes.get_mut(id) else { return };
        if lane.lag.is_none()
            && let Some(last) = lane.queue.back()
        {
            lane.lag = Some(Lag { read_through: last.sequence, last_passed: last.sequence });
            self.lagging += 1;
            self.changed.insert(id.clone());
        }
    }

    fn end_lag_if_caught_up(&mut self, id: &LaneId) {
        let Some(lane) = self.lanes.get_mut(id).filter(|lane| lane.queue.is_empty() && !lane.has_unread()) else {
            return;
        };
        if lane.lag.is_some() {
            lane.lag = None;
            lane.retrying = None;
            self.lagging -= 1;
            self.changed.insert(id.clone());
        }
    }

    /// Queues the events that were read for [`Self::unloaded_open`].
    pub fn fill_open(&mut self, events: Vec<Event>) {
        self.unloaded_open = Vec::new();
        for event in events.into_iter().filter(|event| !event.is_erased) {
            self.memory.add(&event);
            self.lanes.entry(LaneId::of(&event, self.order)).or_default().queue.push_back(event);
        }
    }

    /// Queues the events that were read for a lagging lane: all that it has in `(after, through]`. It ignores them if
    /// the lane has moved on since the read began.
    pub fn fill(&mut self, id: &LaneId, after: Sequence, through: Sequence, events: Vec<Event>) {
        let Some(Lane { lag: Some(lag), queue, .. }) = self.lanes.get_mut(id) else { return };
        if lag.read_through == after && through <= lag.last_passed {
            lag.read_through = through;
            for event in &events {
                self.memory.add(event);
            }
            queue.extend(events);
            self.end_lag_if_caught_up(id);
        }
    }

    /// Marks the lane's first event, whose sequence is `sequence`, as done.
    pub fn finish(&mut self, id: &LaneId, sequence: Sequence) {
        let Some(lane) = self.lanes.get_mut(id) else { return };
        self.undone -= 1;
        while let Some(event) = lane.queue.pop_front_if(|event| event.sequence <= sequence) {
            self.memory.remove(&event);
        }
        lane.retrying = None;
        if let Some(lag) = &mut lane.lag {
            lag.read_through = lag.read_through.max(sequence);
            self.changed.insert(id.clone());
            self.end_lag_if_caught_up(id);
        }
    }

    /// Drops the events with these sequences, which must be in ascending order. Call [`Self::recount`] afterwards.
    pub fn erase(&mut self, sequences: &[Sequence]) {
        let is_erased = |sequence: &Sequence| sequences.binary_search(sequence).is_ok();
        self.unloaded_open.retain(|sequence| !is_erased(sequence));
        let touched = self.lanes.iter().filter(|(_, lane)| lane.queue.iter().any(|event| is_erased(&event.sequence)));
        for id in Vec::from_iter(touched.map(|(id, _)| id.clone())) {
            let Some(lane) = self.lanes.get_mut(&id) else { continue };
            for event in lane.queue.iter().filter(|event| is_erased(&event.sequence)) {
                self.memory.remove(event);
            }
            lane.queue.retain(|event| !is_erased(&event.sequence));
            if lane.lag.is_some() {
                self.changed.insert(id.clone());
            }
            self.end_lag_if_caught_up(&id);
        }
    }

    /// Returns the range that each lagging lane has yet to read, sorted by lane.
    pub fn unread_ranges(&self) -> Vec<UnreadRange> {
        let mut ranges = Vec::from_iter(self.lanes.iter().filter_map(|(id, lane)| {
            let lag = lane.lag.filter(|_| lane.has_unread())?;
            Some(UnreadRange { lane: id.clone(), after: lag.read_through, through: lag.last_passed })
        }));
        ranges.sort_unstable();
        ranges
    }

    /// Recomputes `undone` after an erasure, from the number of events left in each of [`Self::unread_ranges`]. A lane
    /// with none left has nothing more to read.
    pub fn recount<'a>(&mut self, ranges: impl Iterator<Item = (&'a LaneId, i64)>) {
        let queued = self.lanes.values().map(|lane| lane.queue.len()).sum::<usize>();
        self.undone = (queued + self.unloaded_open.len()) as i64;
        for (id, count) in ranges {
            self.undone += count;
            if count == 0
                && let Some(Lane { lag: Some(lag), retrying: None, .. }) = self.lanes.get_mut(id)
            {
                lag.read_through = lag.last_passed;
                self.changed.insert(id.clone());
                self.end_lag_if_caught_up(id);
            }
        }
    }

    /// Makes the lane wait for a retry of its first event. In the orders `key` and `none` the lane starts lagging, and
    /// its events are dropped from memory.
    pub fn mark_stuck(&mut self, id: &LaneId, retrying: Retrying) {
        self.lanes.entry(id.clone()).or_default().retrying = Some(Box::new(retrying));
        if !self.is_single() {
            self.begin_lag(id);
            self.changed.insert(id.clone());
            self.empty_queue(id);
        }
    }

    /// Makes the retry of each stuck lane due now, if `applies` returns true for it.
    pub fn end_waits(&mut self, now: Instant, applies: impl Fn(&Retrying) -> bool) {
        for (id, lane) in &mut self.lanes {
            if let Some(retrying) = lane.retrying.as_mut().filter(|it| it.due > now && applies(it)) {
                retrying.due = now;
                retrying.stuck.next_attempt_at = None;
                if lane.lag.is_some() {
                    self.changed.insert(id.clone());
                }
            }
        }
    }

    /// Clears the failures of all lanes. It marks no row as changed, so call [`Self::compare_with`] afterwards.
    pub fn forget_failures(&mut self) {
        for lane in self.lanes.values_mut() {
            lane.retrying = None;
        }
    }

    /// Discards the response in each lane's failure. It marks no row as changed either.
    pub fn discard_responses(&mut self) {
        for retrying in self.lanes.values_mut().filter_map(|lane| lane.retrying.as_mut()) {
            retrying.stuck.failure.discard_response();
        }
    }

    /// Drops a lane's events from memory, and notes that they must be read again.
    fn empty_queue(&mut self, id: &LaneId) {
        let has_window = !self.is_single();
        let Some(lane) = self.lanes.get_mut(id) else { return };
        let cursor = lane.cursor();
        for event in std::mem::take(&mut lane.queue) {
            self.memory.remove(&event);
            if has_window && lane.lag.is_none() {
                self.unloaded_open.push(event.sequence);
            }
        }
        if let (Some(lag), Some(cursor)) = (&mut lane.lag, cursor) {
            lag.read_through = cursor;
        }
    }

    pub fn shrink(&mut self) {
        self.lanes.shrink_to_fit();
    }

    pub fn holds_events(&self) -> bool {
        self.memory.events > 0
    }

    /// Drops all events from memory before a long wait. In the `feed` order the caller must restart the scan at the
    /// cursor.
    pub fn release(&mut self) {
        for id in Vec::from_iter(self.lanes.keys().cloned()) {
            self.empty_queue(&id);
        }
        self.unloaded_open.sort_unstable();
    }

    /// Returns the sequence up to which every event is done.
    pub fn cursor(&self, frontier: Sequence) -> Sequence {
        let unloaded_open = self.unloaded_open.first().map(|first| first.previous());
        self.lanes.values().filter_map(Lane::cursor).chain(unloaded_open).fold(frontier, Sequence::min)
    }

    /// Returns the sequence up to which a lane's events are done, or `None` if that is not known.
    pub fn cursor_of(&self, id: &LaneId, frontier: Sequence) -> Option<Sequence> {
        self.lanes.get(id).and_then(Lane::cursor).or(self.is_single().then_some(frontier))
    }

    /// Returns each stuck lane with the event that it is stuck on. During a long wait in the `feed` order, the lane is
    /// empty and the scan is moved back to just before its event.
    pub fn stuck_events(&self, frontier: Sequence) -> impl Iterator<Item = (&LaneId, Sequence)> {
        let stuck = self.lanes.iter().filter(|(_, lane)| lane.retrying.is_some());
        stuck.map(move |(id, lane)| (id, lane.cursor().unwrap_or(frontier).next()))
    }

    /// Returns the order and the window to store. There is no window when the cursor alone says what is done.
    pub fn position(&self, frontier: Sequence) -> Position {
        if self.is_single() {
            return Position::default();
        }
        let queued = self.lanes.values().filter(|lane| lane.lag.is_none()).flat_map(|lane| &lane.queue);
        let mut open = Vec::from_iter(queued.map(|event| event.sequence).chain(self.unloaded_open.iter().copied()));
        open.sort_unstable();
        let is_needed = !open.is_empty() || self.lagging > 0;
        Position { order: self.order, window: is_needed.then_some(Window { frontier, open, undone: self.undone }) }
    }

    fn row(&self, id: &LaneId) -> Option<LaggingLane> {
        let lane = self.lanes.get(id).filter(|lane| lane.lag.is_some())?;
        Some(LaggingLane { id: id.clone(), cursor: lane.cursor()?, stuck: lane.stuck().cloned() })
    }

    /// Returns the rows to write and the ids of those to delete, and from then on treats them as saved.
    pub fn take_changes(&mut self) -> (Vec<LaggingLane>, Vec<LaneId>) {
        let mut written = Vec::new();
        let mut deleted = Vec::new();
        for id in std::mem::take(&mut self.changed) {
            match self.row(&id) {
                Some(row) => written.push(row),
                None => deleted.push(id),
            }
        }
        (written, deleted)
    }

    /// Marks these lanes as changed again, after a save that may not have taken effect.
    pub fn keep_changed(&mut self, ids: impl Iterator<Item = LaneId>) {
        self.changed.extend(ids);
    }

    /// Marks as changed exactly the lanes that differ from the `stored` rows, so that the next save corrects those.
    pub fn compare_with(&mut self, stored: Vec<LaggingLane>) {
        self.changed = self.lanes.iter().filter(|(_, lane)| lane.lag.is_some()).map(|(id, _)| id.clone()).collect();
        for row in stored {
            if self.row(&row.id).as_ref() == Some(&row) {
                self.changed.remove(&row.id);
            } else {
                self.changed.insert(row.id);
            }
        }
    }
}
