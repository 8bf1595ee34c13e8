//! Plans and adds calls to the DNN library.

mod packer;
mod reference;

use std::fmt::Debug;

use hashlink::LruCache;
use smallvec::SmallVec;

pub(super) use self::packer::Packer;
use self::packer::create_view;
use self::reference::PortableReference;
use super::NdTensor;
use super::steps::Steps;
use crate::backend::descriptors::Layout;
use crate::backend::dnn::{Call, Op, Plan};
use crate::backend::{self, Origin, Region};
use crate::basics::{Access, Error, ErrorKind, Memory, Mutex, RawHandle, Result};
use crate::engine::{Context, Span, Use, Uses};
use crate::handles::DynBuffer;
use crate::operations::library::{Handle, Key, MAX_CACHED_CALLS, Planned, VendorCall};

/// Libraries choose their algorithms by alignment up to this.
const PLAN_ALIGNMENT: u64 = 16;

/// A device's plans and refusals.
struct Plans(Mutex<LruCache<Key<Call>, Result<Plan>>>);

/// The indices of the operands that an output overlaps.
fn find_overwritten_operands(mut op: Op) -> SmallVec<usize, 2> {
    let operands: SmallVec<_, 8> =
        op.tensors_mut().map(|(_, tensor, access)| (tensor.region(), access)).collect();
    let is_overwritten = |index: &usize| {
        let mut later = operands[index + 1..].iter();
        later.any(|(region, access)| {
            *access == Access::Write && region.overlaps(&operands[*index].0)
        })
    };
    (0..operands.len()).filter(is_overwritten).collect()
}

impl Steps<'_> {
    /// Adds the call that `lower` makes from packed operands in some layout, unless it makes none or
    /// the library declines it. `main` is the operand whose rank and type the others are given.
    pub(super) fn add_dnn_call<'a>(
        &mut self,
        main: &'a NdTensor,
        lower: impl Fn(&mut Packer<'a>) -> Option<Op>,
    ) -> Result<bool> {
        let lowered = [Layout::Nchw, Layout::Nhwc].into_iter().find_map(|layout| {
            let mut packer = Packer::new(main, layout);
            lower(&mut packer).map(|op| (op, packer))
        });
        let Some((mut op, packer)) = lowered else { return Ok(false) };
        let _span = tracing::trace_span!("dnn", ?op).entered();
        match (&find_overwritten_operands(op)[..], op) {
            ([], _) | ([0], Op::Activation { .. } | Op::Binary { .. }) => {}
            _ => return Ok(false),
        }
        let buffers: SmallVec<_, 8> =
            op.tensors_mut().map(|(_, tensor, _)| packer.get_buffer(tensor)).collect();
        let mut call = Call { op, math: self.math, plan: Plan::default() };
        match self.plan_call(&mut call)? {
            Some(workspace) => self.push_call(call, &buffers, &workspace),
            None => return self.add_call_in_nchw(call, &buffers),
        }
        Ok(true)
    }

    /// `buffers` are the operands, in the order of [`Op::tensors_mut`].
    fn push_call(&mut self, mut call: Call, buffers: &[&DynBuffer], workspace: &Span) {
        let operands = call.op.tensors_mut().zip(buffers);
        let uses: Uses<'_> = operands
            .map(|((.., access), buffer)| Use { span: &buffer.bytes().span, access })
            .collect();
        self.list.push(Planned::create_step(call, &uses, workspace, self.site));
    }

    /// Sets the plan of `call` and returns its workspace, if the library will run it.
    fn plan_call(&mut self, call: &mut Call) -> Result<Option<Span>> {
        match self.get_plan(call) {
            Ok(plan) => {
                call.plan = plan;
                self.stream.allocate_scratch(plan.workspace_bytes, self.site).map(Some)
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                tracing::debug!(%error, "running a portable kernel");
                self.reason = Some(error.to_string().into());
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn get_plan(&self, call: &Call) -> Result<Plan> {
        let create_plans = || Ok(Plans(Mutex::new(LruCache::new(MAX_CACHED_CALLS))));
        let plans = self.stream.device.resources().states.get_or_try_init(create_plans)?;
        let key = Key::new(*call, PLAN_ALIGNMENT);
        let cached = plans.0.lock().get(&key).cloned();
        let plan = cached.unwrap_or_else(|| {
            let outcome = self.search_plan(call);
            // Any other failure may be transient.
            if outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Unsupported) {
                plans.0.lock().insert(key, outcome.clone());
            }
            outcome
        })?;
        if plan.needs_zeros && !find_overwritten_operands(call.op).is_empty() {
            return Err(Error::unsupported("an algorithm that reads its output, in place"));
        }
        Ok(plan)
    }

    fn search_plan(&self, call: &Call) -> Result<Plan> {
        let context = self.stream.device.context();
        let reference = PortableReference { device: &self.stream.device, site: self.site };
        let search = || {
            let mut libraries = self.stream.engine().libraries()?;
            // A search runs kernels on the handle, which must not overlap a replay's.
            let _exclusive =
                if libraries.is_captured() { libraries.exclude_replays()? } else { None };
            // SAFETY: `plan_with` meets the conditions of the backend's `plan`.
            Handle::of(&mut libraries, context)?
                .plan_with(context, call, |dnn| unsafe { dnn.plan(call, &reference) })
        };
        match search() {
            // A search allocates from the driver, which knows nothing of the pools' cached blocks.
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                context.retry_after_trim(Memory::Device, || false, search)
            }
            outcome => outcome,
        }
    }

    /// Runs an NHWC convolution on NCHW copies of its operands, if the library takes it so.
    fn add_call_in_nchw(&mut self, mut call: Call, buffers: &[&DynBuffer]) -> Result<bool> {
        let (Op::Convolution { x: image, bias: None, residual: None, activation: None, .. }
        | Op::ConvolutionBackwardData { dx: image, .. }
        | Op::ConvolutionBackwardWeights { x: image, .. }) = call.op
        else {
            return Ok(false);
        };
        if image.layout != Layout::Nhwc {
            return Ok(false);
        }
        let operands = call.op.tensors_mut().zip(buffers);
        let views = operands.map(|((_, tensor, _), buffer)| create_view(*buffer, tensor));
        let views = views.collect::<Result<Vec<_>>>()?;
        call.op.tensors_mut().for_each(|(_, tensor, _)| tensor.layout = Layout::Nchw);
        let Some(workspace) = self.plan_call(&mut call)? else { return Ok(false) };

        let mut operands = Vec::new();
        let mut output = None;
        for ((_, tensor, access), view) in call.op.tensors_mut().zip(views) {
            let [_, channels, height, width] = tensor.shape;
            if channels == 1 || height * width == 1 {
                operands.push(view);
                continue;
            }
            let copy = self.allocate_scratch(tensor.dtype, &tensor.shape, [3, 2, 1, 0])?;
            tensor.address = copy.span().address();
            operands.push(copy.clone());
            match access {
                Access::Read => self.add_copy(&view, &copy)?,
                _ => output = Some((copy, view)),
            }
        }
        self.push_call(call, &Vec::from_iter(operands.iter().map(NdTensor::buffer)), &workspace);
        output.map_or(Ok(()), |(copy, view)| self.add_copy(&copy, &view)).map(|()| true)
    }
}

impl VendorCall for Call {
    type Native = dyn backend::Dnn;
    const LIBRARY: &str = "DNN";

    fn op(&self) -> &dyn Debug {
        &self.op
    }

    fn describe_shapes(mut self) -> String {
        let tensors = self.op.tensors_mut();
        let shapes = tensors
            .map(|(name, it, _)| format!("{name} {} {:?} {:?}", it.dtype, it.shape, it.layout));
        shapes.collect::<Vec<_>>().join(", ")
    }

    fn get_library_name(native: &Self::Native) -> &'static str {
        native.library()
    }

    fn get_addresses_mut(&mut self) -> Vec<&mut u64> {
        self.op.tensors_mut().map(|(_, tensor, _)| &mut tensor.address).collect()
    }

    fn drop_scalars(&mut self) -> [usize; 4] {
        self.op.drop_scalars();
        self.op.tensors_mut().next().map_or([0; 4], |(_, tensor, _)| tensor.shape)
    }

    unsafe fn create(
        stream: &dyn backend::Stream,
        raw: Option<RawHandle>,
    ) -> Result<Box<Self::Native>> {
        // SAFETY: passed on from the caller.
        unsafe { stream.create_dnn(raw) }
    }

    unsafe fn prepare(&self, handle: &mut Handle<Self>, context: &Context) -> Result<()> {
        // SAFETY: passed on from the caller.
        context.call(|_| unsafe { handle.native.prepare(self) })
    }

    unsafe fn run(
        &self,
        native: &mut Self::Native,
        workspace: Region,
        origin: &Origin<'_>,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { native.run(self, workspace, origin) }
    }
}

impl Op {
    fn drop_scalars(&mut self) {
        match self {
            Self::BatchNormTraining { epsilon, momentum, .. } => (*epsilon, *momentum) = (0.0, 0.0),
            Self::BatchNorm { epsilon, .. }
            | Self::BatchNormBackward { epsilon, .. }
            | Self::LayerNorm { epsilon, .. }
            | Self::LayerNormBackward { epsilon, .. } => *epsilon = 0.0,
            Self::Activation { activation, .. }
            | Self::ActivationBackward { activation, .. }
            | Self::Convolution { activation: Some(activation), .. } => {
                if let Some(parameter) = activation.get_parameter_mut() {
                    *parameter = 0.0;
                }
            }
            _ => {}
        }
    }
}
