//! GPT-2 as its paper has it, in f64: no cache, no folding, and the checkpoint's own layout.

use corral_examples::gpt2::Config;
use corral_examples::weights::Weights;

pub struct ReferenceGpt2<'a>(pub Config, pub &'a Weights);

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

impl ReferenceGpt2<'_> {
    /// The logits that follow each token.
    pub fn logits(&self, tokens: &[u32]) -> Vec<Vec<f64>> {
        let Config { layers, width, positions, vocabulary, .. } = self.0;
        let token_embeddings = self.tensor("wte.weight", &[vocabulary, width]);
        let position_embeddings = self.tensor("wpe.weight", &[positions, width]);
        let embed = |(&token, position)| {
            add(&token_embeddings[token as usize * width..][..width], position)
        };
        let mut x: Vec<_> =
            tokens.iter().zip(position_embeddings.chunks(width)).map(embed).collect();
        for layer in 0..layers {
            let name = |part| format!("h.{layer}.{part}");
            let qkv = self.linear(&name("attn.c_attn"), &self.norm(&name("ln_1"), &x), 3 * width);
            let attended: Vec<_> = (0..x.len()).map(|last| self.attend(&qkv[..=last])).collect();
            let residual = self.linear(&name("attn.c_proj"), &attended, width);
            x = x.iter().zip(&residual).map(|(x, residual)| add(x, residual)).collect();
            let mut hidden =
                self.linear(&name("mlp.c_fc"), &self.norm(&name("ln_2"), &x), 4 * width);
            for h in hidden.iter_mut().flatten() {
                let inner = std::f64::consts::FRAC_2_PI.sqrt() * (*h + 0.044715 * h.powi(3));
                *h *= 0.5 * (1.0 + inner.tanh());
            }
            let residual = self.linear(&name("mlp.c_proj"), &hidden, width);
            x = x.iter().zip(&residual).map(|(x, residual)| add(x, residual)).collect();
        }
        let project =
            |x: &Vec<f64>| token_embeddings.chunks(width).map(|word| dot(word, x)).collect();
        self.norm("ln_f", &x).iter().map(project).collect()
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Vec<f64> {
        self.1.tensor(name, shape).unwrap().into_iter().map(f64::from).collect()
    }

    fn linear(&self, name: &str, rows: &[Vec<f64>], outputs: usize) -> Vec<Vec<f64>> {
        let matrix = self.tensor(&format!("{name}.weight"), &[rows[0].len(), outputs]);
        let bias = self.tensor(&format!("{name}.bias"), &[outputs]);
        let output = |x: &[f64], j: usize| {
            bias[j] + x.iter().enumerate().map(|(i, x)| x * matrix[i * outputs + j]).sum::<f64>()
        };
        rows.iter().map(|x| (0..outputs).map(|j| output(x, j)).collect()).collect()
    }

    fn norm(&self, name: &str, rows: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let Config { width, epsilon, .. } = self.0;
        let [scale, bias] =
            ["weight", "bias"].map(|part| self.tensor(&format!("{name}.{part}"), &[width]));
        let normalize = |x: &Vec<f64>| {
            let mean = x.iter().sum::<f64>() / width as f64;
            let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64;
            let deviation = (variance + f64::from(epsilon)).sqrt();
            (0..width).map(|i| (x[i] - mean) / deviation * scale[i] + bias[i]).collect()
        };
        rows.iter().map(normalize).collect()
    }

    /// What the last of these positions takes from all of them.
    fn attend(&self, qkv: &[Vec<f64>]) -> Vec<f64> {
        let Config { width, heads, .. } = self.0;
        let size = width / heads;
        let mut attended = Vec::new();
        for start in (0..width).step_by(size) {
            let query = &qkv[qkv.len() - 1][start..][..size];
            let weight =
                |row: &Vec<f64>| (dot(query, &row[width + start..]) / (size as f64).sqrt()).exp();
            let weights: Vec<f64> = qkv.iter().map(weight).collect();
            for channel in start..start + size {
                let values: Vec<f64> = qkv.iter().map(|row| row[2 * width + channel]).collect();
                attended.push(dot(&weights, &values) / weights.iter().sum::<f64>());
            }
        }
        attended
    }
}
