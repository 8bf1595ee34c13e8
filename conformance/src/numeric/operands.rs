//! Device operands with a host copy, and with padding around and between their elements.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use corral_core::{
    DType, DynBuffer, Layout, NdTensor, Result, Stream, Tensor, bf16, f8e4m3, f8e4m3fnuz, f8e5m2,
    f8e5m2fnuz, f16,
};

use super::{Format, Order};
use crate::case::Outcome;
use crate::check::ensure;
use crate::context::Context;
use crate::oracle::{HostTensor, Real, compute_offsets, get_roundoff};

/// Elements of padding at each end. It keeps the 256-byte alignment of every type.
const MARGIN: usize = 256;

/// The padding of an output. It is negative, because ReLU would not change a positive number.
/// Inputs are padded with NaN, so that an out-of-bounds read shows even if multiplied by zero.
const OUTPUT_PADDING: f64 = -77.0;

/// Covers the oracle's own rounding, second-order terms, and devices that truncate.
const SAFETY_FACTOR: f64 = 2.0;

fn encode(dtype: DType, values: &[f64]) -> Vec<u8> {
    fn encode_as<T: Pod>(values: &[f64], convert: fn(f64) -> T) -> Vec<u8> {
        cast_slice(&values.iter().copied().map(convert).collect::<Vec<T>>()).to_vec()
    }
    match dtype {
        DType::F64 => encode_as(values, |value| value),
        DType::F32 => encode_as(values, |value| value as f32),
        DType::F16 => encode_as(values, f16::from_f64),
        DType::BF16 => encode_as(values, bf16::from_f64),
        DType::F8E4M3 => encode_as(values, |value| f8e4m3::from_f32(value as f32)),
        DType::F8E5M2 => encode_as(values, |value| f8e5m2::from_f32(value as f32)),
        DType::F8E4M3Fnuz => encode_as(values, |value| f8e4m3fnuz::from_f32(value as f32)),
        DType::F8E5M2Fnuz => encode_as(values, |value| f8e5m2fnuz::from_f32(value as f32)),
        DType::U8 => encode_as(values, |value| if value.is_nan() { 99 } else { value as u8 }),
        DType::I32 => encode_as(values, |value| if value.is_nan() { 99 } else { value as i32 }),
        DType::I8 => encode_as(values, |value| if value.is_nan() { 99 } else { value as i8 }),
        other => unreachable!("unsupported operand type: {other}"),
    }
}

fn decode(dtype: DType, bytes: &[u8]) -> Vec<f64> {
    fn decode_as<T: Pod + Into<f64>>(bytes: &[u8]) -> Vec<f64> {
        pod_collect_to_vec::<u8, T>(bytes).into_iter().map(T::into).collect()
    }
    match dtype {
        DType::F64 => decode_as::<f64>(bytes),
        DType::F32 => decode_as::<f32>(bytes),
        DType::F16 => decode_as::<f16>(bytes),
        DType::BF16 => decode_as::<bf16>(bytes),
        DType::F8E4M3 => decode_as::<f8e4m3>(bytes),
        DType::F8E5M2 => decode_as::<f8e5m2>(bytes),
        DType::F8E4M3Fnuz => decode_as::<f8e4m3fnuz>(bytes),
        DType::F8E5M2Fnuz => decode_as::<f8e5m2fnuz>(bytes),
        DType::U8 => decode_as::<u8>(bytes),
        DType::I32 => decode_as::<i32>(bytes),
        DType::I8 => decode_as::<i8>(bytes),
        other => unreachable!("unsupported operand type: {other}"),
    }
}

/// Whether a call may change an operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// A tensor on the device.
#[derive(Debug)]
pub struct Operand {
    name: String,
    pub tensor: NdTensor,
    /// The initial contents, rounded to the element type.
    pub values: HostTensor,
    format: Format,
    /// The offset of each element in `padded`.
    offsets: Vec<usize>,
    padded: DynBuffer,
    initial_padded: Vec<f64>,
}

impl Operand {
    /// The view that `dnn()` takes.
    pub fn to_4d(&self) -> Tensor {
        let shape = self.tensor.shape().try_into().expect("the rank is 4");
        let layout = if self.format.order == Order::Packed { Layout::Nchw } else { Layout::Nhwc };
        Tensor::new(self.tensor.buffer(), shape, layout).expect("the format is packed")
    }
}

/// Creates the operands of a call, and checks them after it.
#[derive(Debug)]
pub struct Operands<'a> {
    cx: &'a Context<'a>,
    /// The roundoff of the type that the call computes in.
    roundoff: f64,
    random_state: Cell<u64>,
    inputs: RefCell<Vec<Rc<Operand>>>,
}

impl<'a> Operands<'a> {
    /// For a call that computes in f32.
    pub fn new(cx: &'a Context<'a>) -> Self {
        let random_state = Cell::new(cx.settings.seed);
        Self { cx, roundoff: get_roundoff(DType::F32), random_state, inputs: RefCell::default() }
    }

    pub fn with_roundoff(self, roundoff: f64) -> Self {
        Self { roundoff, ..self }
    }

    /// SplitMix64.
    fn draw_word(&self) -> i64 {
        self.random_state.update(|state| state.wrapping_add(0x9e37_79b9_7f4a_7c15));
        let state = self.random_state.get();
        let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) as i64
    }

    /// Magnitudes from 1/16 to 1, so that every term of a sum matters. All mantissa bits are random,
    /// so that computing in a narrower type is detected.
    pub fn draw(&self, shape: &[usize]) -> HostTensor {
        HostTensor::from_fn(shape, |_| {
            let unit = self.draw_word() as f64 / i64::MAX as f64;
            (unit * 15.0 + unit.signum()) / 16.0
        })
    }

    /// Integers in the range of i8.
    pub fn draw_integers(&self, shape: &[usize]) -> HostTensor {
        HostTensor::from_fn(shape, |_| (self.draw_word() >> 56) as f64)
    }

    /// An operand that the call must not change.
    pub fn add_input(
        &self,
        name: &str,
        format: Format,
        values: &HostTensor,
    ) -> Outcome<Rc<Operand>> {
        self.add_strided(name, Access::Read, format, &format.compute_strides(&values.shape), values)
    }

    pub fn add_random(&self, name: &str, format: Format, shape: &[usize]) -> Outcome<Rc<Operand>> {
        self.add_input(name, format, &self.draw(shape))
    }

    /// An operand that the call reads and writes.
    pub fn add_inout(
        &self,
        name: &str,
        format: Format,
        values: &HostTensor,
    ) -> Outcome<Rc<Operand>> {
        self.add_strided(
            name,
            Access::Write,
            format,
            &format.compute_strides(&values.shape),
            values,
        )
    }

    /// An operand of NaNs, which the call must overwrite without reading.
    pub fn add_output(&self, name: &str, format: Format, shape: &[usize]) -> Outcome<Rc<Operand>> {
        self.add_inout(name, format, &HostTensor::new(shape, &[f64::NAN]))
    }

    /// An operand with explicit `strides`, which override `format.order`.
    pub fn add_strided(
        &self,
        name: &str,
        access: Access,
        format: Format,
        strides: &[usize],
        HostTensor { shape, data }: &HostTensor,
    ) -> Outcome<Rc<Operand>> {
        let start = MARGIN + format.offset;
        let offsets = Vec::from_iter(compute_offsets(shape, strides).iter().map(|i| start + i));
        let end = offsets.iter().max().map_or(start, |last| last + 1);
        let padding = if access == Access::Read { f64::NAN } else { OUTPUT_PADDING };
        let mut contents = vec![padding; end + MARGIN];
        offsets.iter().zip(data).for_each(|(&offset, element)| contents[offset] = element.value);
        let bytes = encode(format.dtype, &contents);
        let padded = DynBuffer::new(self.cx.stream.upload(&bytes)?, format.dtype)?;
        let initial_padded = decode(format.dtype, &bytes);
        let data = offsets.iter().map(|&offset| initial_padded[offset].into()).collect();
        let values = HostTensor { shape: shape.clone(), data };
        let tensor = NdTensor::strided(padded.view(start..end)?, shape, strides)?;
        let name = name.into();
        let operand =
            Rc::new(Operand { name, tensor, values, format, offsets, padded, initial_padded });
        if access == Access::Read {
            self.inputs.borrow_mut().push(operand.clone());
        }
        Ok(operand)
    }

    /// As [`Context::submit`], and checks that no input has changed.
    #[track_caller]
    pub fn submit<T>(&self, operations: impl FnOnce(&Stream) -> Result<T>) -> Outcome<T> {
        let result = self.cx.submit(operations)?;
        for input in self.inputs.take() {
            self.read_elements(&input, &[])?;
        }
        Ok(result)
    }

    /// The current contents of `operand`. Fails if its padding has changed.
    #[track_caller]
    pub fn download(&self, operand: &Operand) -> Outcome<Vec<f64>> {
        self.read_elements(operand, &operand.offsets)
    }

    /// The elements at `offsets`. Fails if any other element has changed.
    #[track_caller]
    fn read_elements(&self, operand: &Operand, offsets: &[usize]) -> Outcome<Vec<f64>> {
        let Operand { name, format, padded, .. } = operand;
        let actual = decode(format.dtype, &self.cx.stream.download(padded.bytes())?);
        let mut expected = operand.initial_padded.clone();
        offsets.iter().for_each(|&offset| expected[offset] = actual[offset]);
        for (offset, (actual, expected)) in actual.iter().zip(expected).enumerate() {
            ensure!(
                actual.to_bits() == expected.to_bits(),
                "a stray write changed element {} of {name}'s buffer of {} {} from {expected} to {actual}",
                offset as isize - (MARGIN + format.offset) as isize,
                operand.tensor.buffer().len(),
                format.dtype
            );
        }
        Ok(offsets.iter().map(|&offset| actual[offset]).collect())
    }

    /// The largest allowed difference between `expected` and a result that is stored as `dtype`.
    fn compute_tolerance(&self, dtype: DType, expected: Real) -> f64 {
        // Devices may flush subnormals to zero.
        let underflow = match dtype {
            DType::F16 => f16::MIN_POSITIVE.into(),
            _ => f64::from(f32::MIN_POSITIVE),
        };
        let rounding = self.roundoff * expected.error + get_roundoff(dtype) * expected.value.abs();
        SAFETY_FACTOR * rounding + underflow
    }

    /// `operand` equals `expected` within the tolerance, and its padding is unchanged.
    #[track_caller]
    pub fn check(&self, operand: &Operand, expected: &HostTensor) -> Outcome {
        self.compare(&operand.name, operand.format.dtype, &self.download(operand)?, expected)
    }

    /// As [`check`](Self::check), with no tolerance, and with `expected` repeated to fill the shape.
    #[track_caller]
    pub fn check_exact(&self, operand: &Operand, expected: &[f64]) -> Outcome {
        let values = self.download(operand)?.into_iter().zip(expected.iter().cycle());
        for (index, (actual, &expected)) in values.enumerate() {
            let is_equal = actual == expected || actual.is_nan() && expected.is_nan();
            ensure!(is_equal, "{}[{index}] is {actual}, expected {expected}", operand.name);
        }
        Ok(())
    }

    #[track_caller]
    pub fn compare(
        &self,
        name: &str,
        dtype: DType,
        actual: &[f64],
        expected: &HostTensor,
    ) -> Outcome {
        assert_eq!(actual.len(), expected.data.len(), "the element counts of {name} differ");
        let describe_mismatch = |(index, (&actual, &expected)): (usize, (&f64, &Real))| {
            let tolerance = self.compute_tolerance(dtype, expected);
            let expected = expected.value;
            let is_close = expected.is_finite() && (actual - expected).abs() <= tolerance;
            (!(is_close || actual == expected || actual.is_nan() && expected.is_nan())).then(|| {
                format!("\n  [{index}] is {actual:?}, expected {expected:?} ± {tolerance:.1e}")
            })
        };
        let pairs = actual.iter().zip(&expected.data).enumerate();
        let mismatches = Vec::from_iter(pairs.filter_map(describe_mismatch));
        ensure!(
            mismatches.is_empty(),
            "{} of the {} {dtype} elements of {name} are wrong:{}",
            mismatches.len(),
            actual.len(),
            mismatches[..mismatches.len().min(4)].concat()
        );
        Ok(())
    }
}
