//! A case, its operands on the device, and the comparison of its outputs.

use std::collections::HashMap;
use std::fmt;

use anyhow::{Context, Result, ensure};
use corral_gpu::{Math, NdTensor, Ops, Stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Deserialize)]
pub struct Case {
    pub name: String,
    pub operator: String,
    attributes: HashMap<String, serde_json::Value>,
    pub inputs: Vec<Option<Array>>,
    pub outputs: Vec<Option<Array>>,
    rtol: f32,
    atol: f32,
}

#[derive(Deserialize)]
pub struct Array {
    dtype: String,
    pub shape: Vec<usize>,
    /// The bits of each f32, or else each value.
    pub words: Vec<u32>,
}

impl Array {
    fn to_floats(&self) -> Vec<f32> {
        self.words.iter().copied().map(f32::from_bits).collect()
    }
}

/// What a case needs and Corral's API lacks. Any other error counts as a wrong result.
#[derive(Debug)]
pub struct Inexpressible(pub &'static str);

impl fmt::Display for Inexpressible {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for Inexpressible {}

/// A case as it runs.
pub struct Node<'a> {
    pub case: &'a Case,
    pub stream: &'a Stream,
    pub math: Math,
}

/// The same elements of a packed tensor in another shape.
pub fn reshape(tensor: &NdTensor, shape: &[usize]) -> Result<NdTensor> {
    Ok(NdTensor::new(tensor.buffer(), shape)?)
}

impl Node<'_> {
    pub fn ops(&self) -> Ops<'_> {
        self.stream.ops().with_math(self.math)
    }

    pub fn get_attribute<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = self.case.attributes.get(name).map(T::deserialize);
        value.transpose().with_context(|| format!("the attribute {name}"))
    }

    pub fn get_attribute_or<T: DeserializeOwned>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.get_attribute(name)?.unwrap_or(default))
    }

    pub fn get_flag(&self, name: &str) -> Result<bool> {
        Ok(self.get_attribute_or(name, 0)? != 0)
    }

    pub fn get_array(&self, index: usize) -> Option<&Array> {
        self.case.inputs.get(index)?.as_ref()
    }

    pub fn upload_optional(&self, index: usize) -> Result<Option<NdTensor>> {
        let upload = |array: &Array| match array.dtype.as_str() {
            "bool" => {
                let bytes: Vec<_> = array.words.iter().map(|word| *word as u8).collect();
                Ok(NdTensor::new(self.stream.upload(&bytes)?, &array.shape)?)
            }
            _ => self.upload_constant(&array.to_floats(), &array.shape),
        };
        self.get_array(index).map(upload).transpose()
    }

    pub fn upload_input(&self, index: usize) -> Result<NdTensor> {
        self.upload_optional(index)?.with_context(|| format!("input {index} is missing"))
    }

    pub fn upload_constant(&self, values: &[f32], shape: &[usize]) -> Result<NdTensor> {
        Ok(NdTensor::new(self.stream.upload(values)?, shape)?)
    }

    /// A tensor of NaNs, so that an unwritten element is detected.
    pub fn create_output(&self, shape: &[usize]) -> Result<NdTensor> {
        self.upload_constant(&vec![f32::NAN; shape.iter().product()], shape)
    }

    /// `outputs` are packed, and in the node's order.
    pub fn compare(&self, outputs: &[NdTensor]) -> Result<()> {
        let Case { rtol, atol, .. } = *self.case;
        for (index, expected) in self.case.outputs.iter().enumerate() {
            let Some(expected) = expected else { continue };
            let output =
                outputs.get(index).with_context(|| format!("output {index} is missing"))?;
            let shape = output.shape();
            ensure!(
                shape == expected.shape,
                "output {index} is {shape:?}, not {:?}",
                expected.shape
            );
            let actual = self.stream.download(&output.buffer().typed::<f32>()?)?;
            for (offset, (actual, expected)) in
                actual.into_iter().zip(expected.to_floats()).enumerate()
            {
                let is_close = expected.is_finite()
                    && (actual - expected).abs() <= atol + rtol * expected.abs();
                ensure!(
                    is_close || actual == expected || (actual.is_nan() && expected.is_nan()),
                    "element {offset} of output {index} is {actual:e}, not {expected:e}"
                );
            }
        }
        Ok(())
    }
}
