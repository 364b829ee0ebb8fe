//! The CPU for each request as a multiple of nginx's, as bars in an SVG.

use crate::report::{Baseline, Line, Report, Unit};
use crate::rows::Limit;

const WIDTH: f64 = 760.0;
/// Where the bars start, and the length of the longest.
const LEFT: f64 = 250.0;
const LONGEST: f64 = 430.0;
const TOP: f64 = 64.0;
const PITCH: f64 = 26.0;

pub fn draw(report: &Report) -> String {
    let bars: Vec<_> = report.lines.iter().filter_map(Bar::of).collect();
    let largest = bars.iter().map(Bar::extent).fold(1.0, f64::max);
    let scale = LONGEST / largest;
    let bottom = TOP + PITCH * bars.len() as f64;
    let (height, nginx, line_top) = (bottom + 12.0, LEFT + scale, TOP - 8.0);
    let title = format!("{}: CPU for each request, as a multiple of nginx", report.subject);
    let bars = bars.iter().zip(0..).map(|(bar, n)| bar.draw(TOP + PITCH * f64::from(n), scale));
    let bars: String = bars.collect();
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img" font-family="sans-serif" font-size="13" fill="#1f2933">
<title>{title}</title>
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">{title}</text>
<text x="12" y="50" fill="#b3261e">A red mark is the row's limit.</text>
<text x="{nginx:.1}" y="50" text-anchor="middle">nginx</text>
{bars}<path d="M{nginx:.1} {line_top}V{bottom}" stroke="#1f2933" stroke-dasharray="3"/>
</svg>
"##
    )
}

struct Bar<'a> {
    name: &'a str,
    ratio: f64,
    limit: Option<f64>,
}

impl<'a> Bar<'a> {
    fn of(line: &'a Line) -> Option<Self> {
        let (baseline, _) = line.figure.baseline?;
        let limit = match line.limit {
            Some(Limit::Times(most)) => Some(most),
            _ => None,
        };
        let bar = Self { name: &line.name, ratio: line.figure.ratio?, limit };
        (baseline == Baseline::Nginx && line.figure.unit == Unit::CpuMicros).then_some(bar)
    }

    fn extent(&self) -> f64 {
        self.ratio.max(self.limit.unwrap_or(0.0))
    }

    fn draw(&self, top: f64, scale: f64) -> String {
        let Self { name, ratio, limit } = self;
        let (length, text, right) = (ratio * scale, top + 14.0, WIDTH - 12.0);
        let mark = limit.map(|limit| {
            let x = LEFT + limit * scale;
            format!(r##"<path d="M{x:.1} {top}v18" stroke="#b3261e" stroke-width="3"/>"##)
        });
        format!(
            r##"<text x="12" y="{text}">{name}</text>
<rect x="{LEFT}" y="{top}" width="{length:.1}" height="18" fill="#7fb0dd"/>{}
<text x="{right}" y="{text}" text-anchor="end">{ratio:.2}×</text>
"##,
            mark.unwrap_or_default()
        )
    }
}
