//! The ranks of one communicator: joining, and matching their calls.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use corral_core::Result;
use corral_core::backend::collective::{Call, Op, Setup};
use parking_lot::{Condvar, Mutex};

use super::rendezvous::{Participant, Rendezvous};

/// The ids that one mock has made, and that ranks can still join.
#[derive(Default)]
pub(crate) struct Worlds {
    forming: Mutex<HashMap<Vec<u8>, Option<PendingWorld>>>,
    join_completed: Condvar,
}

struct PendingWorld {
    world: Arc<World>,
    /// The device of each rank that has joined, by rank.
    devices: HashMap<usize, usize>,
}

pub(super) struct World {
    /// By rank.
    aborted: Vec<Arc<AtomicBool>>,
    /// The rendezvous that not all of their ranks have reached, oldest first.
    open: Mutex<HashMap<Channel, VecDeque<Arc<Rendezvous>>>>,
}

/// Calls on one channel are matched in the order in which each rank makes them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Channel {
    All,
    Link { from: usize, to: usize },
}

impl Worlds {
    pub fn new_id(&self) -> Vec<u8> {
        let mut id = vec![0; 16];
        fastrand::Rng::new().fill(&mut id);
        self.forming.lock().insert(id.clone(), None);
        id
    }

    pub(super) fn join(&self, setup: &Setup<'_>, devices: &[usize]) -> Result<Arc<World>> {
        let Setup { id, ranks, first_rank, join_timeout: timeout, .. } = *setup;
        let mut worlds = self.forming.lock();
        let Some(forming) = worlds.get_mut(id) else {
            fail!(InvalidArgument, "the id has been used, or is of another mock or process");
        };
        let forming = forming.get_or_insert_with(|| {
            let aborted = (0..ranks).map(|_| Arc::default()).collect();
            PendingWorld {
                world: Arc::new(World { aborted, open: Mutex::default() }),
                devices: [].into(),
            }
        });
        let world = forming.world.clone();
        let expected = forming.world.aborted.len();
        ensure!(
            ranks == expected,
            Finding,
            "ranks disagree\n  rank {first_rank} joins as one of {ranks}, and others as of {expected}"
        );
        for (rank, &device) in (first_rank..).zip(devices) {
            let conflict = forming
                .devices
                .iter()
                .find(|&(&other_rank, &other_device)| other_rank == rank || other_device == device);
            if let Some((other, other_device)) = conflict {
                fail!(
                    Finding,
                    "ranks disagree\n  mock:{device} joins as rank {rank}, and mock:{other_device} as rank {other}"
                );
            }
            forming.devices.insert(rank, device);
        }
        if forming.devices.len() == ranks {
            worlds.remove(id);
            self.join_completed.notify_all();
            return Ok(world);
        }
        self.join_completed.wait_while_for(&mut worlds, |worlds| worlds.contains_key(id), timeout);
        if let Some(Some(forming)) = worlds.get_mut(id) {
            let joined_count = forming.devices.len();
            forming.devices.remove(&first_rank);
            fail!(Timeout, "only {joined_count} of {ranks} ranks had joined after {timeout:?}");
        }
        Ok(world)
    }
}

impl World {
    /// Returns the participant for `rank` in the oldest rendezvous that it has not yet reached.
    pub fn add_participant(&self, rank: usize, call: &Call<'_>) -> Participant {
        let (channel, index) = match call.op {
            Op::Send(to) => (Channel::Link { from: rank, to }, 0),
            Op::Receive(from) => (Channel::Link { from, to: rank }, 1),
            _ => (Channel::All, rank),
        };
        let mut open = self.open.lock();
        let pending = open.entry(channel).or_default();
        while pending.pop_front_if(|rendezvous| rendezvous.is_full()).is_some() {}
        let next = pending.partition_point(|rendezvous| rendezvous.has_arrived(index));
        if next == pending.len() {
            let ranks = match channel {
                Channel::All => (0..self.aborted.len()).collect(),
                Channel::Link { from, to } => vec![from, to],
            };
            let ranks = ranks.into_iter().map(|rank| (rank, self.aborted[rank].clone()));
            pending.push_back(Rendezvous::new(ranks));
        }
        Participant::new(pending[next].clone(), index)
    }

    pub fn abort(&self, ranks: Range<usize>) {
        self.aborted[ranks].iter().for_each(|aborted| aborted.store(true, Ordering::Release));
    }

    pub fn check_not_aborted(&self, rank: usize) -> Result<()> {
        ensure!(!self.aborted[rank].load(Ordering::Acquire), Aborted, "rank {rank} has aborted");
        Ok(())
    }

    pub fn check_none_aborted(&self) -> Result<()> {
        (0..self.aborted.len()).try_for_each(|rank| self.check_not_aborted(rank))
    }
}
