//! The live view: processes, then one's functions, then a function's callers.

mod live;

use std::io;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use palpatine_analysis::neighbours::Neighbours;
use palpatine_analysis::table::Cost;
use palpatine_profile::units::{count, duration, grouped, percent};
use palpatine_profile::{Batch, Meta, Symbols};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::widgets::{List, ListState};
use ratatui::{DefaultTerminal, Frame};

use self::live::{Live, RECENT};
use super::grid::{Grid, Kind};
use super::text::{Screen, clean};

const MOST_ROWS: usize = 100;
const KEYS: &str = "↑↓ move   Enter open   Esc back   a all processes   p pause   q quit";

pub enum End {
    Quit,
    TargetEnded,
}

#[derive(Clone, PartialEq)]
enum Page {
    Processes,
    /// Of one process, with its name, or of all.
    Functions(Option<(u32, String)>),
    Callers(Option<u32>, String),
}

struct Top {
    live: Live,
    /// The pages that were opened, each with the page that its cursor's row leads to.
    path: Vec<(Page, Option<Page>)>,
    /// The present page: its title, its header and rows, and where each row leads.
    title: String,
    lines: Vec<String>,
    links: Vec<Page>,
    list: ListState,
    is_paused: bool,
}

pub fn show(meta: Meta, updates: &Receiver<(Batch, Symbols)>) -> io::Result<End> {
    let (title, lines, links, list) = Default::default();
    let mut top = Top {
        live: Live::new(meta),
        path: vec![(Page::Processes, None)],
        title,
        lines,
        links,
        list,
        is_paused: false,
    };
    let end = ratatui::try_init().and_then(|mut terminal| top.run(&mut terminal, updates));
    ratatui::try_restore().and(end)
}

impl Top {
    fn run(
        &mut self,
        terminal: &mut DefaultTerminal,
        updates: &Receiver<(Batch, Symbols)>,
    ) -> io::Result<End> {
        let (mut is_stale, mut waiting) = (true, Vec::new());
        loop {
            match updates.try_recv() {
                Ok(update) => waiting.push(update),
                Err(TryRecvError::Disconnected) => return Ok(End::TargetEnded),
                Err(TryRecvError::Empty) => {}
            }
            if !self.is_paused && !waiting.is_empty() {
                waiting.drain(..).for_each(|(batch, symbols)| self.live.add(batch, symbols));
                self.live.refresh();
                is_stale = true;
            }
            if std::mem::take(&mut is_stale) {
                self.lay_out(terminal.size()?.width.into())?;
                terminal.draw(|frame| self.draw(frame))?;
            }
            if event::poll(Duration::from_millis(100))? {
                is_stale = true;
                match event::read()? {
                    Event::Key(key)
                        if key.code == KeyCode::Char('q')
                            || key.code == KeyCode::Char('c')
                                && key.modifiers == KeyModifiers::CONTROL =>
                    {
                        return Ok(End::Quit);
                    }
                    Event::Key(key) if key.kind != KeyEventKind::Release => self.press(key.code),
                    _ => {}
                }
            }
        }
    }

    fn press(&mut self, key: KeyCode) {
        let (at, depth) = (self.list.selected().unwrap_or(0), self.path.len());
        let mut step = |by: isize| {
            self.path[depth - 1].1 = self
                .links
                .get(at.saturating_add_signed(by).min(self.links.len().saturating_sub(1)))
                .cloned()
        };
        match key {
            KeyCode::Up | KeyCode::Char('k') => step(-1),
            KeyCode::Down | KeyCode::Char('j') => step(1),
            KeyCode::PageUp => step(-10),
            KeyCode::PageDown => step(10),
            KeyCode::Enter | KeyCode::Right => {
                step(0);
                self.path.extend(self.links.get(at).map(|page| (page.clone(), None)));
            }
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace if depth > 1 => drop(self.path.pop()),
            KeyCode::Char('a') => self.path.push((Page::Functions(None), None)),
            KeyCode::Char('p') => self.is_paused ^= true,
            _ => {}
        }
    }

    fn lay_out(&mut self, width: usize) -> io::Result<()> {
        let (page, cursor) = self.path[self.path.len() - 1].clone();
        let (live, mut grid) = (&self.live, Grid::default());
        let whole = |pid| {
            live.samples(pid).fold(Cost::default(), |mut sum, sample| {
                sum += Cost::of(sample);
                sum
            })
        };
        let rows: Vec<(Vec<String>, Page)> = match page {
            Page::Processes => {
                let processes = live.processes(MOST_ROWS);
                let has_ipc = processes.iter().any(|process| process.ipc.is_some());
                self.title = "Processes".into();
                grid.column(Kind::Figure, "pid")
                    .column(Kind::Figure, "CPU")
                    .column(Kind::Extra, if has_ipc { "IPC" } else { "" })
                    .column(Kind::Extra, "faults/s");
                grid.column(Kind::Name, "process")
                    .column(Kind::Name, "phase")
                    .column(Kind::Name, "hottest function");
                let row = |process: live::ProcessRow| {
                    let figures = [
                        process.ipc.map(|ipc| format!("{ipc:.2}")),
                        process.faults_per_second.map(|rate| count(rate.round())),
                    ]
                    .map(Option::unwrap_or_default);
                    let link = Page::Functions(Some((
                        process.row.detail.parse().unwrap_or(0),
                        process.row.name.clone(),
                    )));
                    (
                        [process.row.detail, format!("{:.0}%", 100.0 * process.cpus)]
                            .into_iter()
                            .chain(figures)
                            .chain([process.row.name, process.phase, process.hottest])
                            .collect(),
                        link,
                    )
                };
                processes.into_iter().map(row).collect()
            }
            Page::Functions(process) => {
                let pid = process.as_ref().map(|process| process.0);
                self.title = process.map_or("Functions of all processes".into(), |(pid, name)| {
                    format!("Functions of {name} ({pid})")
                });
                grid.column(Kind::Figure, "self")
                    .column(Kind::Figure, "total")
                    .column(Kind::Name, "function")
                    .column(Kind::Name, "library");
                let whole = whole(pid);
                let rows = live.functions(pid).into_iter().take(MOST_ROWS);
                rows.map(|row| {
                    (
                        vec![
                            percent(row.own[0].share_of(whole)),
                            percent(row.total[0].share_of(whole)),
                            row.name.clone(),
                            row.detail,
                        ],
                        Page::Callers(pid, row.name),
                    )
                })
                .collect()
            }
            Page::Callers(pid, name) => {
                self.title = format!("Callers of {name}");
                grid.column(Kind::Figure, "total").column(Kind::Name, "caller");
                let (callers, whole) = (
                    Neighbours::of_samples(&live.tables.profile, &name, live.samples(pid)).callers,
                    whole(pid),
                );
                callers
                    .into_iter()
                    .take(MOST_ROWS)
                    .map(|(caller, cost)| {
                        (
                            vec![percent(cost.share_of(whole)), caller.clone()],
                            Page::Callers(pid, caller),
                        )
                    })
                    .collect()
            }
        };
        let cells: Vec<_>;
        (cells, self.links) = rows.into_iter().unzip();
        cells.into_iter().for_each(|row| grid.row(row));
        let mut text = Vec::new();
        grid.write(&mut text, Screen { width, colour: false })?;
        self.lines = String::from_utf8_lossy(&text).lines().map(str::to_owned).collect();
        // The cursor stays on its row when the order changes.
        self.list.select(Some(
            self.links.iter().position(|link| Some(link) == cursor.as_ref()).unwrap_or(0),
        ));
        Ok(())
    }

    fn draw(&mut self, frame: &mut Frame) {
        let [status, title, header, rows, keys] = Layout::vertical([1, 1, 1, 0, 1].map(|height| {
            if height == 0 { Constraint::Fill(1) } else { Constraint::Length(height) }
        }))
        .areas(frame.area());
        let palpatine_profile::Profile { meta, accounts, .. } = &self.live.tables.profile;
        let state = if self.is_paused {
            "paused".into()
        } else {
            format!("the last {}", duration(RECENT as f64))
        };
        let facts = format!(
            "palpatine top: {}, {state} of {}; {} samples, {} lost",
            meta.target,
            meta.events[0].name,
            grouped(accounts.reached),
            grouped(accounts.lost_samples())
        );
        frame.render_widget(clean(&facts).into_owned(), status);
        frame.render_widget(clean(&self.title).into_owned().bold(), title);
        frame.render_widget(self.lines.first().map_or("", String::as_str).dim(), header);
        frame.render_stateful_widget(
            List::new(self.lines.iter().skip(1).map(String::as_str))
                .highlight_style(Style::new().reversed()),
            rows,
            &mut self.list,
        );
        frame.render_widget(KEYS.dim(), keys);
    }
}
