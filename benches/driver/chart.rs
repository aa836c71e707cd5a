//! The comparison as an SVG: one small bar chart a row, each on its own scale from zero.

use crate::peers::Peer;
use crate::report::Comparison;
use crate::rows::Row;

const PANEL_WIDTH: usize = 410;
const LABEL_WIDTH: usize = 120;
const LONGEST_BAR: f64 = 200.0;
const LINE: usize = 20;

pub fn svg(comparison: &Comparison) -> String {
    let rows = comparison.rows.iter().filter(|&&row| row != Row::Escapes);
    let panels: Vec<_> = rows.map(|&row| panel(comparison, row)).collect();
    let panel_height = (comparison.peers.len() + 2) * LINE;
    let (width, height) = (
        2 * PANEL_WIDTH + 20,
        panels.len().div_ceil(2) * panel_height + 10,
    );
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#1f2328\">\n\
         <title>mcp-valet beside other MCP bridges</title>\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n"
    );
    for (n, panel) in panels.iter().enumerate() {
        let (x, y) = (16 + n % 2 * PANEL_WIDTH, 26 + n / 2 * panel_height);
        svg += &format!("<g transform=\"translate({x} {y})\">\n{panel}</g>\n");
    }
    svg + "</svg>\n"
}

fn panel(comparison: &Comparison, row: Row) -> String {
    let value = |peer| comparison.value(row, peer).unwrap_or(0.0);
    let values = comparison.peers.iter().map(|&peer| value(peer));
    let largest = values.fold(f64::MIN_POSITIVE, f64::max);
    let better = if row == Row::Calls { "more" } else { "less" };
    let mut panel = format!(
        "<text><tspan font-weight=\"bold\">{}</tspan> ({better} is better)</text>\n",
        row.title()
    );
    for (n, &peer) in comparison.peers.iter().enumerate() {
        let y = (n + 1) * LINE;
        let length = (value(peer) / largest * LONGEST_BAR).ceil() as usize;
        let colour = if peer == Peer::Valet {
            "#0969da"
        } else {
            "#afb8c1"
        };
        panel += &format!(
            "<text y=\"{y}\">{}</text>\
             <rect x=\"{LABEL_WIDTH}\" y=\"{}\" width=\"{length}\" height=\"14\" fill=\"{colour}\"/>\
             <text x=\"{}\" y=\"{y}\">{}</text>\n",
            peer.title(),
            y - 11,
            LABEL_WIDTH + length + 6,
            comparison.cell(row, peer),
        );
    }
    panel
}
