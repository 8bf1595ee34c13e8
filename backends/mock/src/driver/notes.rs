//! Notifications from the core about memory and deferred errors.

use std::panic::Location;
use std::sync::Arc;

use corral_core::backend::{Note, Region, Touch};
use corral_core::{Access, Result};

use crate::check::{AccessRecord, Position};
use crate::memory::Binding;
use crate::operation::{
    Operand, Operation, describe_operation, describe_uninitialized_read, is_in_callback,
};
use crate::system::{State, System};

impl System {
    pub(super) fn record_note(&self, note: &Note<'_>) {
        let checks = self.config.checks;
        match *note {
            // Imports are tracked even without checks, to distinguish them from unmapped addresses.
            Note::Assigned { region, site, imported, .. } if checks || imported => {
                let mut state = self.lock();
                state.memory.assign(region, site, imported);
                if imported {
                    state.mark_written(region);
                }
            }
            Note::Released { region, imported, .. } if checks || imported => {
                self.lock().memory.release(region, imported);
            }
            Note::Labelled { region, label, .. } if checks => {
                self.lock().memory.set_label(region, label)
            }
            Note::Lent { region, .. } if checks => self.lock().mark_written(region),
            Note::Deferred(error) => self.lock().findings.mark_deferred(error),
            Note::Delivered(error) => self.lock().findings.mark_delivered(error),
            _ => {}
        }
    }
}

impl State {
    fn mark_written(&self, region: Region) {
        if let Ok(binding) = self.memory.bind(region)
            && let Some(written) = binding.written()
        {
            written.mark(region);
        }
    }

    pub(super) fn check_host_access(
        &self,
        touch: Touch,
        site: &'static Location<'static>,
    ) -> Result<()> {
        let Ok(binding) = self.memory.bind(touch.region) else { return Ok(()) };
        if touch.access == Access::Write {
            self.mark_written(touch.region);
        }
        // A callback's accesses were checked when it was enqueued.
        if is_in_callback() {
            return Ok(());
        }

        let operands = vec![Operand::from_touch(&touch)];
        let record = AccessRecord {
            position: Position { queue: usize::MAX, count: 0 },
            stream: None,
            operation: Arc::new(Operation { name: "the host".into(), site, operands }),
            operand: 0,
            buffer: binding.buffer.clone(),
        };
        let race = self.history.find_race(&record, |position| self.host.covers(position));
        let finding = race
            .map(|accesses| format!("race: a host access is not synchronized\n{accesses}"))
            .or_else(|| {
                // Device memory goes to foreign code, which may read only a part of it.
                binding.allocation.as_ref().filter(|allocation| allocation.device.is_none())?;
                let gap = binding.written()?.first_gap(touch.region)?;
                let reader = describe_operation(&record.operation, None);
                // A buffer allocated at this call site is the call's internal staging buffer.
                let is_staging = binding.buffer.as_ref().is_some_and(|buffer| buffer.site == site);
                Some(match binding.find_copy_origin(gap).filter(|_| is_staging) {
                    Some((gap, buffer)) => {
                        describe_uninitialized_read(&reader, gap, &Binding::with_buffer(buffer))
                    }
                    None => describe_uninitialized_read(&reader, gap, &binding),
                })
            });
        self.findings.report(finding.into_iter().collect())
    }
}
