//! Folds a graph's branches into a few chains, as if each were a stream.
//!
//! HIP runs a graph on four streams, and loses edges from a node that has more than four:
//! <https://github.com/ROCm/rocm-systems/issues/11499>. Here a node has at most one edge to each chain.

/// Nodes are numbered from zero, in the order that they are added.
pub(super) struct Chains {
    /// `reached[a][b]` is the latest node of chain `b` that chain `a` is known to run after.
    /// `reached[a][a]` is the last node of `a`.
    reached: Vec<Vec<Option<usize>>>,
    /// Each node's chain.
    chain_of: Vec<usize>,
}

impl Chains {
    pub(super) fn new(count: usize) -> Self {
        Self { reached: vec![vec![None; count]; count], chain_of: Vec::new() }
    }

    /// Adds a node that must follow `after`, and returns the nodes that it gets edges from.
    pub(super) fn add(&mut self, after: &[usize]) -> Vec<usize> {
        let last = |chain: usize| self.reached[chain][chain];
        let continued = after.iter().find(|&&node| last(self.chain_of[node]) == Some(node));
        let least_recent = || (0..self.reached.len()).min_by_key(|&chain| last(chain)).unwrap_or(0);
        let chain = continued.map_or_else(least_recent, |&node| self.chain_of[node]);

        let previous = self.reached[chain].clone();
        let reached = &mut self.reached[chain];
        for &node in after {
            reached[self.chain_of[node]] = reached[self.chain_of[node]].max(Some(node));
        }
        let is_needed = |other: &usize| *other == chain || reached[*other] != previous[*other];
        let edges =
            (0..reached.len()).filter(is_needed).filter_map(|other| reached[other]).collect();
        reached[chain] = Some(self.chain_of.len());
        self.chain_of.push(chain);
        edges
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn independent_nodes_stay_independent_while_there_are_chains() {
        let mut chains = Chains::new(4);
        let edges = [(); 5].map(|()| chains.add(&[]));
        assert_eq!(edges, [&[][..], &[], &[], &[], &[0]]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// Sets of nodes are bit masks.
        #[test]
        fn every_dependency_is_kept_and_no_node_has_more_edges_than_chains(
            masks in prop::collection::vec(any::<[u64; 3]>(), 1..60),
            count in 1..5usize,
        ) {
            let mut chains = Chains::new(count);
            let mut ancestors = Vec::new();
            let mut fan_out = [0; 60];
            for (node, [a, b, c]) in masks.into_iter().enumerate() {
                let after = Vec::from_iter((0..node).filter(|bit| (a & b & c) >> bit & 1 == 1));
                let edges = chains.add(&after);
                let reachable =
                    edges.iter().fold(0u64, |mask, &edge| mask | ancestors[edge] | 1 << edge);
                prop_assert!(after.iter().all(|needed| reachable >> needed & 1 == 1));
                edges.iter().for_each(|&edge| fan_out[edge] += 1);
                ancestors.push(reachable);
            }
            prop_assert!(fan_out.iter().all(|&edges| edges <= count));
        }
    }
}
