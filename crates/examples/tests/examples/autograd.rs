use corral_examples::autograd::{KvCache, Tensor};
use corral_examples::cli::largest_difference;
use corral_examples::weights::Weights;
use corral_gpu::{Device, Result, Stream};

use crate::command::assert_error;

const POSITIONS: usize = 5;
const WIDTH: usize = 3;

/// The input, then the matrices that give queries, keys and values.
fn make_operands() -> [Vec<f32>; 4] {
    [("x", POSITIONS), ("q", WIDTH), ("k", WIDTH), ("v", WIDTH)]
        .map(|(name, rows)| Weights::Seeded(1).tensor(name, &[rows, WIDTH]).unwrap())
}

/// Each on a stream of its own.
fn upload(operands: &[Vec<f32>; 4]) -> [Tensor; 4] {
    operands.each_ref().map(|values| upload_rows(&stream(), values))
}

fn stream() -> Stream {
    Device::open("mock").unwrap().stream().unwrap()
}

fn upload_rows(stream: &Stream, values: &[f32]) -> Tensor {
    Tensor::new(stream, [values.len() / WIDTH, WIDTH], values).unwrap()
}

fn compute_attention([x, q, k, v]: &[Tensor; 4]) -> Result<Tensor> {
    x.matmul(q)?.attend(&x.matmul(k)?, &x.matmul(v)?)
}

/// How far attention is from giving its input back.
fn compute_loss(tensors: &[Tensor; 4]) -> Result<Tensor> {
    compute_attention(tensors)?.add(-1.0, &tensors[0])?.mean_square()
}

fn compute_reference_loss([x, q, k, v]: &[Vec<f64>; 4]) -> f64 {
    let project = |w: &[f64], row: usize, column: usize| -> f64 {
        (0..WIDTH).map(|i| x[row * WIDTH + i] * w[i * WIDTH + column]).sum()
    };
    let weight = |query: usize, key: usize| {
        let score: f64 = (0..WIDTH).map(|i| project(q, query, i) * project(k, key, i)).sum();
        (score / (WIDTH as f64).sqrt()).exp()
    };
    let error = |(index, x): (usize, &f64)| {
        let row = index / WIDTH;
        let column = index % WIDTH;
        let sum: f64 = (0..=row).map(|key| weight(row, key) * project(v, key, column)).sum();
        (sum / (0..=row).map(|key| weight(row, key)).sum::<f64>() - x).powi(2)
    };
    x.iter().enumerate().map(error).sum::<f64>() / x.len() as f64
}

#[test]
fn gradients_match_finite_differences() {
    let tensors = upload(&make_operands());
    let gradients = compute_loss(&tensors).unwrap().backward().unwrap();
    for (operand_index, tensor) in tensors.iter().enumerate() {
        let perturbed_loss = |index: usize, delta: f64| {
            let mut wide =
                make_operands().map(|values| Vec::from_iter(values.into_iter().map(f64::from)));
            wide[operand_index][index] += delta;
            compute_reference_loss(&wide)
        };
        let actual = gradients.of(tensor).unwrap().to_vec().unwrap();
        let slope =
            |index| ((perturbed_loss(index, 1e-5) - perturbed_loss(index, -1e-5)) / 2e-5) as f32;
        largest_difference(&actual, &Vec::from_iter((0..actual.len()).map(slope)), 1e-5).unwrap();
    }
}

#[test]
fn a_recorded_step_trains() {
    let stream = stream();
    let tensors = upload(&make_operands());
    let step = stream.capture(|stream| {
        let gradients =
            compute_loss(&tensors.each_ref().map(|tensor| tensor.on(stream)))?.backward()?;
        tensors[1..].iter().try_for_each(|weights| gradients.descend(weights, 1.0))
    });
    let step = step.unwrap();
    let current_loss = || compute_loss(&tensors).unwrap().to_vec().unwrap()[0];
    let before = current_loss();
    (0..40).for_each(|_| stream.replay(&step).unwrap());
    assert!(current_loss() < before / 4.0, "from {before} to {}", current_loss());
}

#[test]
fn decoding_from_the_cache_matches_attending_to_everything() {
    let operands = make_operands();
    let mut decoded = Vec::new();
    let tensors @ [_, q, k, v] = &upload(&operands);
    let mut cache = KvCache::new(&stream(), POSITIONS, WIDTH).unwrap();
    for chunk in operands[0].chunks(2 * WIDTH) {
        let x = upload_rows(&stream(), chunk);
        let [keys, values] = cache.append(&x.matmul(k).unwrap(), &x.matmul(v).unwrap()).unwrap();
        decoded.push(x.matmul(q).unwrap().attend(&keys, &values).unwrap());
    }
    let decoded: Vec<_> = decoded.iter().flat_map(|rows| rows.to_vec().unwrap()).collect();
    largest_difference(&decoded, &compute_attention(tensors).unwrap().to_vec().unwrap(), 1e-6)
        .unwrap();
    assert_error(cache.append(q, q), "no room for 8 positions");
}

#[test]
fn shape_errors_name_the_shapes() {
    let [x, q, ..] = &upload(&make_operands());
    assert_error(Tensor::new(&stream(), [2, 2], &[0.0; 3]), "3 values are not [2, 2]");
    assert_error(x.add(1.0, q), "cannot add [3, 3] to [5, 3]");
    assert_error(x.attend(q, q), "5 queries, but only 3 keys");
    assert_error(x.backward(), "not [5, 3]");
    assert_error(x.mean_square().unwrap().backward().unwrap().of(q), "does not depend");
    assert_error(KvCache::new(&stream(), 9, WIDTH).unwrap().append(x, q), "not [3, 3]");
}
