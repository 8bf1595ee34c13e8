//! Collectives across the devices of one mock.
//!
//! Each call is three steps on its stream: a job that deposits a copy of the rank's input, a wait
//! at the call's [`Rendezvous`], and a job that collects the result. No rank accesses another
//! rank's memory.

mod reduce;
mod rendezvous;
mod world;

use std::sync::Arc;

use corral_core::backend::collective::{Call as Part, Communicator, Op, Setup};
use corral_core::backend::{Region, downcast};
use corral_core::{Capability, Result};

pub(crate) use rendezvous::{Awaited, Participant};
use world::World;
pub(crate) use world::Worlds;

use crate::Call;
use crate::driver::{MockDevice, MockStream};
use crate::engine::Step;
use crate::operation::{Operand, Role, Routine, Task, Work, to_pointer};
use crate::system::{Kind, Object};

pub(crate) struct MockCommunicator {
    object: Object,
    world: Arc<World>,
    first_rank: usize,
    devices: Vec<usize>,
}

impl MockCommunicator {
    pub fn join(first: &Object, setup: &Setup<'_>) -> Result<Self> {
        let devices = setup.members.iter().map(|member| {
            let member = &downcast::<MockDevice>(*member)?.object;
            first.require_same_system(member)?;
            member.require(Capability::Collectives).map(|()| member.device)
        });
        let devices: Vec<_> = devices.collect::<Result<_>>()?;
        drop(first.enter(Call::Join)?);
        let world = first.system.worlds.join(setup, &devices)?;
        let object = first.create_child(Kind::Communicator);
        Ok(Self { object, world, first_rank: setup.first_rank, devices })
    }

    fn find_queue(&self, part: &Part<'_>) -> Result<usize> {
        let stream = downcast::<MockStream>(part.stream)?;
        self.object.require_same_system(&stream.object)?;
        let member_device = self.devices[part.member];
        let stream_device = stream.object.device;
        ensure!(
            member_device == stream_device,
            WrongDevice,
            "the stream is of mock:{stream_device}, not mock:{member_device}"
        );
        Ok(stream.queue)
    }
}

fn create_task(part: &Part<'_>, region: Region, role: Role, routine: Routine) -> Arc<Task> {
    let operands = (region.len > 0).then(|| Operand::new(region, role));
    Task::new(
        part.op.to_string(),
        part.site,
        operands.into_iter().collect(),
        Work::Library(routine),
    )
}

fn create_deposit_task(part: &Part<'_>, participant: Participant) -> Arc<Task> {
    let source = part.source;
    let routine = move |_: &_, _: &_| {
        participant.deposit(match source.len {
            0 => &[],
            // SAFETY: the job's binding keeps the source mapped, and the core keeps writers away.
            len => unsafe { std::slice::from_raw_parts(to_pointer(source.address), len) },
        });
        Ok(())
    };
    create_task(part, source, Role::Input, Box::new(routine))
}

fn create_collect_task(part: &Part<'_>, participant: Participant, rank: usize) -> Arc<Task> {
    let Part { op, dtype, destination, .. } = *part;
    let routine = move |_: &_, _: &_| {
        let Some(contributions) = participant.gather()?.filter(|_| destination.len > 0) else {
            return Ok(());
        };
        let len = destination.len;
        // SAFETY: the job's binding keeps the destination mapped, and the core keeps others away.
        let result =
            unsafe { std::slice::from_raw_parts_mut(to_pointer(destination.address), len) };
        match op {
            Op::AllReduce(reduction) => reduce::reduce(dtype, reduction, &contributions, result)?,
            Op::ReduceScatter(reduction) => {
                let chunks: Vec<_> =
                    contributions.iter().map(|bytes| &bytes[rank * len..][..len]).collect();
                reduce::reduce(dtype, reduction, &chunks, result)?;
            }
            // In the other collectives, ranks that only receive contribute no bytes.
            _ => result.copy_from_slice(&contributions.concat()),
        }
        Ok(())
    };
    create_task(part, destination, Role::Output, Box::new(routine))
}

// SAFETY: see the implementation of `Backend`.
unsafe impl Communicator for MockCommunicator {
    unsafe fn run(&self, parts: &[Part<'_>]) -> Result<()> {
        let queues: Vec<_> =
            parts.iter().map(|part| self.find_queue(part)).collect::<Result<_>>()?;
        let Some(&first) = queues.first() else { return Ok(()) };
        let system = &self.object.system;
        let mut state = system.enter_queue(Call::Collective, first)?;
        self.world.check_not_aborted(self.first_rank)?;
        let mut participants = Vec::new();
        // All deposits are enqueued first, so the calls of a group may be in any order.
        for (part, &queue) in parts.iter().zip(&queues) {
            let participant = self.world.add_participant(self.first_rank + part.member, part);
            system.enqueue(&mut state, queue, &create_deposit_task(part, participant.clone()));
            participant.arrive(part, state.scheduler.get_end_position(queue));
            participants.push(participant);
        }
        for ((part, &queue), participant) in parts.iter().zip(&queues).zip(participants) {
            state.scheduler.push(queue, Step::Rendezvous(participant.clone()));
            system.enqueue(
                &mut state,
                queue,
                &create_collect_task(part, participant, self.first_rank + part.member),
            );
        }
        system.finish_enqueue(state, first);
        Ok(())
    }

    fn check(&self) -> Result<()> {
        self.world.check_none_aborted()
    }

    unsafe fn abort(&self) -> Result<()> {
        self.world.abort(self.first_rank..self.first_rank + self.devices.len());
        self.object.system.wake_workers(&mut self.object.system.lock());
        Ok(())
    }
}
