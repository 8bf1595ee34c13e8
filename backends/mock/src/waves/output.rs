//! Snapshots of a launch's output views, and their comparison.

use corral_core::backend::Region;
use corral_core::{Access, ParamKind, bf16, f16};
use corral_mock_kernels::Element;

use crate::driver::Body;
use crate::footprint::make_region;
use crate::memory::{Binding, describe_bytes};
use crate::operation::{Job, to_pointer};

/// The views that `job` may write.
pub(super) fn writable_views(job: &Job) -> impl Iterator<Item = (Region, &Binding)> {
    let writable = job.operands().filter(|(operand, _)| operand.role.access() == Access::Write);
    writable.map(|(operand, binding)| (operand.footprint.get_bounding_region(), binding))
}

/// What `view` holds, by the type of the parameter that points to it.
pub(super) fn find_element_type(body: &Body, args: &[u8], view: Region) -> Element {
    let Body::Compiled(kernel) = body else { return Element::Unknown };
    let mut params = kernel.info().signature.params.iter().zip(kernel.elements());
    let found = params.find(|(param, _)| {
        param.kind == ParamKind::Pointer
            && args.get(param.offset..param.offset + param.size)
                == Some(&view.address.to_ne_bytes())
    });
    found.map_or(Element::Unknown, |(_, element)| *element)
}

pub(super) struct Output {
    address: u64,
    bytes: Vec<u8>,
    /// For each byte, whether it is uninitialized. Empty if all bytes are initialized.
    unwritten: Vec<bool>,
}

impl Output {
    /// `view` is an operand of the running job.
    pub fn capture(view: Region, binding: &Binding) -> Self {
        // SAFETY: the binding keeps the view mapped, and the job may write it, so nothing else does.
        let bytes = unsafe { std::slice::from_raw_parts(to_pointer::<u8>(view.address), view.len) };
        let mut unwritten = Vec::new();
        let mut remaining = view;
        while let Some(gap) = binding.written().and_then(|written| written.first_gap(remaining)) {
            unwritten.resize(view.len, false);
            unwritten[(gap.address - view.address) as usize..][..gap.len].fill(true);
            remaining = make_region(gap.end(), view.end());
        }
        Self { address: view.address, bytes: bytes.into(), unwritten }
    }

    /// Describes the first element that differs in `wave64_output`. Views whose sizes differ depend
    /// on the wave width, and are not compared.
    pub fn describe_difference(
        &self,
        wave64_output: &Self,
        element: Element,
        tolerance: f64,
        binding: &Binding,
    ) -> Option<String> {
        if self.bytes.len() != wave64_output.bytes.len() {
            return None;
        }
        let size = match element {
            Element::F16 | Element::Bf16 => 2,
            Element::F64 => 8,
            _ => 4,
        };
        let differs = |&offset: &usize| match (
            self.get_bits(offset, size),
            wave64_output.get_bits(offset, size),
        ) {
            (a, b) if a == b => false,
            (Some(a), Some(b)) => match (decode_float(a, element), decode_float(b, element)) {
                (Some(a), Some(b)) => !is_close(a, b, tolerance),
                _ => true,
            },
            _ => true,
        };
        let mut different = (0..self.bytes.len()).step_by(size).filter(differs);
        let offset = different.next()?;
        let [a, b] = [self, wave64_output].map(|output| match output.get_bits(offset, size) {
            Some(bits) => decode_float(bits, element)
                .map_or(format!("{bits} ({bits:#x})"), |x| format!("{x:?}")),
            None => "unwritten".into(),
        });
        let bytes =
            Region::new(wave64_output.address + offset as u64, size.min(self.bytes.len() - offset));
        Some(format!(
            "{} are {a} with waves of 32, and {b} with waves of 64\n  {} of the view's {} bytes differ",
            describe_bytes(bytes, binding.buffer.as_deref()),
            (bytes.len + different.count() * size).min(self.bytes.len()),
            self.bytes.len()
        ))
    }

    /// The bits of an element, with zeros for uninitializedbytes. `None` if all are.
    fn get_bits(&self, offset: usize, size: usize) -> Option<u64> {
        let written = (offset..self.bytes.len().min(offset + size))
            .filter(|&i| self.unwritten.get(i) != Some(&true));
        written.map(|i| u64::from(self.bytes[i]) << (8 * (i - offset))).reduce(|a, b| a | b)
    }
}

fn decode_float(bits: u64, element: Element) -> Option<f64> {
    let single = f32::from_bits(bits as u32);
    match element {
        Element::F16 => Some(f16::from_bits(bits as u16).into()),
        Element::Bf16 => Some(bf16::from_bits(bits as u16).into()),
        Element::F32 => Some(single.into()),
        Element::F64 => Some(f64::from_bits(bits)),
        // A small integer would be a subnormal or, if negative, a NaN.
        Element::Unknown if single.is_normal() || single == 0.0 => Some(single.into()),
        _ => None,
    }
}

fn is_close(a: f64, b: f64, tolerance: f64) -> bool {
    let scale = a.abs().max(b.abs()).max(1.0);
    a == b || a.is_nan() && b.is_nan() || scale.is_finite() && (a - b).abs() <= tolerance * scale
}
