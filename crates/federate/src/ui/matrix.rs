//! The table of applications, or of objects, against members.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use federate_admin::inspect::status::{CopyStatus, Member, Object, State};
use maud::{Markup, html};

use super::{layout::Tone, view::View};

/// With 50 members, that is still a page that a browser redraws at once.
const PAGE_ROWS: usize = 50;
/// With more members than this, their names are turned, and those with a problem come first.
const WIDE_COLUMNS: usize = 8;

/// The copies of a row's objects in one member, or in all.
#[derive(Default)]
struct Cell {
    states: BTreeMap<State, usize>,
    /// The ready pods and the wanted ones.
    pods: Option<(u64, u64)>,
}

fn tone_of(state: State) -> Tone {
    match state {
        State::InSync => Tone::Good,
        State::Orphaned | State::Placed => Tone::Neutral,
        State::OutOfSync | State::Waiting | State::Removing => Tone::Pending,
        _ => Tone::Bad,
    }
}

impl Cell {
    fn add(&mut self, copy: &CopyStatus) {
        *self.states.entry(copy.state).or_default() += 1;
        if let Some(pods) = copy.pods {
            let (ready, wanted) = self.pods.unwrap_or_default();
            self.pods = Some((ready + u64::from(pods.ready), wanted + u64::from(pods.wanted)));
        }
    }

    fn tone(&self) -> Tone {
        let of_pods = self.pods.map(|(ready, wanted)| if ready < wanted { Tone::Bad } else { Tone::Good });
        let tones = self.states.keys().map(|state| tone_of(*state));
        tones.chain(of_pods).max().unwrap_or(Tone::Neutral)
    }

    fn render(&self, tone: Tone) -> Markup {
        let states =
            Vec::from_iter(self.states.iter().map(|(state, count)| format!("{count} {}", state.label())));
        html! {
            td.(tone.class()) title=(states.join(", ")) {
                @if tone != Tone::Good || self.pods.is_none() { span aria-hidden="true" { (tone.sign()) } }
                @if let Some((ready, wanted)) = self.pods { (ready) "/" (wanted) }
                span.spoken { " " (states.join(", ")) }
            }
        }
    }
}

pub struct Row<'a> {
    label: String,
    href: Option<String>,
    /// The worst of its copies, and of its objects as a whole.
    tone: Tone,
    total: Cell,
    cells: BTreeMap<&'a str, Cell>,
}

impl<'a> Row<'a> {
    /// `None` if the view is of one member, and that has none of the objects.
    pub fn new(label: String, href: Option<String>, objects: &[&'a Object], view: &View) -> Option<Self> {
        let (mut total, mut cells) = (Cell::default(), BTreeMap::<_, Cell>::new());
        for copy in
            objects.iter().flat_map(|object| &object.copies).filter(|copy| view.shows_member(&copy.member))
        {
            total.add(copy);
            cells.entry(&*copy.member).or_default().add(copy);
        }
        let has_problems = objects.iter().any(|object| !object.problems.is_empty());
        let tone = if has_problems { Tone::Bad } else { total.tone() };
        (view.member.is_empty() || !cells.is_empty()).then_some(Self { label, href, tone, total, cells })
    }
}

/// One page of the rows, those that need attention first. `members` gives the order of the columns.
pub fn table(heading: &str, mut rows: Vec<Row<'_>>, members: &[&Member], view: &View) -> Markup {
    if rows.is_empty() {
        let is_narrowed = !view.search.is_empty() || !view.member.is_empty();
        return html! { p #matrix.quiet tabindex="-1" {
            (if is_narrowed { "Nothing matches." } else { "Nothing is propagated to the members yet." })
        } };
    }
    rows.sort_by_key(|row| Reverse(row.tone));
    let unwell = rows.iter().filter(|row| row.tone > Tone::Good).count();
    let page = view.page.min((rows.len() - 1) / PAGE_ROWS);
    let (first, end) = (page * PAGE_ROWS, rows.len().min((page + 1) * PAGE_ROWS));
    let shown = &rows[first..end];
    // A user who may not list Clusters knows members only from the copies.
    let mut unlisted = BTreeSet::from_iter(shown.iter().flat_map(|row| row.cells.keys().copied()));
    let mut columns =
        Vec::from_iter(members.iter().map(|member| &*member.name).filter(|name| unlisted.remove(name)));
    columns.extend(unlisted);
    let is_dense = columns.len() > WIDE_COLUMNS;
    if is_dense {
        // A problem must not be beyond the edge of the window.
        let worst = |name: &&str| shown.iter().filter_map(|row| row.cells.get(name)).map(Cell::tone).max();
        columns.sort_by_cached_key(|name| Reverse(worst(name)));
    }
    let link = |page| View { page, ..view.clone() }.href();
    html! {
        div #matrix.scroll tabindex="0" role="region" aria-label={ (heading) "s against members" } {
            table.matrix.dense[is_dense] {
                thead { tr {
                    th scope="col" { (heading) }
                    th scope="col" { "Ready" }
                    @for name in &columns { th.member scope="col" { span { (name) } } }
                } }
                tbody { @for row in shown { tr {
                    th scope="row" title=(row.label) {
                        @if let Some(href) = &row.href { a id=(href) href=(href) { (row.label) } } @else { (row.label) }
                    }
                    (row.total.render(row.tone))
                    @for name in &columns {
                        @if let Some(cell) = row.cells.get(name) { (cell.render(cell.tone())) } @else { td {} }
                    }
                } } }
            }
        }
        nav #pages.quiet aria-label="Pages of the table" {
            span { (first + 1) " to " (end) " of " (rows.len()) ". Needing attention: " (unwell) "." }
            @if page > 0 { a #previous href={ (link(page - 1)) "#matrix" } { "Previous" } }
            @if end < rows.len() { a #next href={ (link(page + 1)) "#matrix" } { "Next" } }
        }
    }
}

/// The members, region by region. Members that are not ready come first, and so do their regions.
pub fn by_region(members: &[Member]) -> Vec<&Member> {
    let mut sorted = Vec::from_iter(members);
    let unwell =
        BTreeSet::from_iter(members.iter().filter(|member| !member.ready).map(|member| &member.region));
    sorted
        .sort_by_key(|member| (!unwell.contains(&member.region), &member.region, member.ready, &member.name));
    sorted
}
