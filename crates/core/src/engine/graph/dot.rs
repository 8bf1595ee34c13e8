//! Renders a graph in Graphviz's DOT language.

use std::fmt::Write;

use super::recording::RecordedNode;
use crate::basics::Access;

pub(super) fn render_graph(nodes: &[RecordedNode], edges: &[Vec<usize>]) -> String {
    let mut dot = String::from("digraph corral {\n  node [shape=box];\n");
    for (index, (node, predecessors)) in nodes.iter().zip(edges).enumerate() {
        let mut label = format_label_line(&node.step.operation.title());
        for (span, access) in &node.step.held {
            let verb = if *access == Access::Write { "writes" } else { "reads" };
            label += &format_label_line(&format!("{verb} {span}"));
        }
        _ = writeln!(dot, "  n{index} [label=\"{label}\"];");
        predecessors
            .iter()
            .for_each(|predecessor| _ = writeln!(dot, "  n{predecessor} -> n{index};"));
    }
    dot + "}\n"
}

/// One left-aligned line of a label, with `text` escaped.
fn format_label_line(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars() {
        match character {
            '"' | '\\' => line.extend(['\\', character]),
            '&' => line += "&amp;",
            character if character.is_control() => line.push(' '),
            character => line.push(character),
        }
    }
    line + "\\l"
}
