//! ResNet-18 as one graph: the library's convolutions, each followed by at most one kernel.

mod format;
mod input;
mod network;
mod parameters;

pub use format::Format;
pub use input::{INPUT_SHAPE, read_input};
pub use network::Classifier;

use crate::hub::Published;

/// The weights of "ResNet strikes back", recipe A1.
pub const PUBLISHED: Published<'static> = Published {
    repository: "timm/resnet18.a1_in1k",
    revision: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    bytes: 46_807_446,
    sha256: "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
};

/// The classes of ImageNet-1k.
pub const CLASSES: usize = 1000;

/// One class, with its probability.
#[derive(Debug, serde::Serialize)]
pub struct Prediction {
    /// Its position among the logits.
    pub class: usize,
    /// Its name in ImageNet.
    pub label: &'static str,
    /// The softmax of its logit.
    pub probability: f32,
}

/// Every class of one image's logits, the likeliest first.
pub fn rank(logits: &[f32]) -> Vec<Prediction> {
    let largest = logits.iter().copied().fold(f32::MIN, f32::max);
    let total: f32 = logits.iter().map(|logit| (logit - largest).exp()).sum();
    let predict = |(class, (label, logit)): (_, (_, &f32))| Prediction {
        class,
        label,
        probability: (logit - largest).exp() / total,
    };
    let labels = include_str!("labels.txt").lines();
    let mut predictions: Vec<_> = labels.zip(logits).enumerate().map(predict).collect();
    predictions.sort_by(|a, b| logits[b.class].total_cmp(&logits[a.class]));
    predictions
}
