//! The live view: processes, then one process's functions, then a function's callers.

mod live;
mod pages;

use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;
use std::{io, mem};

use palpatine_capture::Named;
use palpatine_profile::text::clean;
use palpatine_profile::units::{duration, grouped};
use palpatine_profile::{Meta, Profile};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::Layout;
use ratatui::style::{Style, Stylize};
use ratatui::widgets::{List, ListState};
use ratatui::{DefaultTerminal, Frame};

use self::live::{Live, RECENT};
use self::pages::{Listing, Page};
use super::text::Screen;

const KEYS: &str = "↑↓ move   Enter open   Esc back   a all processes   p pause   q quit";
/// How long to wait for a key before looking for new data again.
const POLL_TIME: Duration = Duration::from_millis(100);
/// The rows that Page Up and Page Down move by.
const PAGE_STEP: isize = 10;

/// Why the live view closed.
pub enum End {
    /// The user left, and the session is still running.
    Quit,
    /// The session stopped sending updates.
    TargetEnded,
}

/// Takes over the terminal, and shows a session's `updates` until they end or the user leaves.
pub fn show(meta: Meta, event: Option<String>, updates: &Receiver<Named>) -> io::Result<End> {
    let mut top = Top::new(Live::new(meta, event));
    let end = ratatui::try_init().and_then(|mut terminal| top.run(&mut terminal, updates));
    // The terminal has to leave raw mode after a failure too.
    ratatui::try_restore().and(end)
}

/// A page that the user has opened.
struct Visit {
    page: Page,
    /// The row that the cursor is on, known by the page that it leads to, so that the cursor
    /// follows the row when the order changes. With `None` it stays at the top.
    cursor: Option<Page>,
}

/// The state of the screen.
struct Top {
    live: Live,
    /// The page on the screen.
    current: Visit,
    /// The pages that Esc goes back to, the latest last.
    earlier: Vec<Visit>,
    /// The current page as it was last laid out.
    listing: Listing,
    /// The cursor's position and the scroll offset.
    list: ListState,
    is_paused: bool,
}

impl Top {
    fn new(live: Live) -> Self {
        Self {
            live,
            current: Visit { page: Page::Processes, cursor: None },
            earlier: Vec::new(),
            listing: Listing::default(),
            list: ListState::default(),
            is_paused: false,
        }
    }

    fn run(
        &mut self,
        terminal: &mut DefaultTerminal,
        updates: &Receiver<Named>,
    ) -> io::Result<End> {
        let mut has_news = false;
        let mut needs_redraw = true;
        loop {
            match updates.try_recv() {
                Ok(update) => {
                    self.live.add(update);
                    has_news = true;
                }
                Err(TryRecvError::Disconnected) => return Ok(End::TargetEnded),
                Err(TryRecvError::Empty) => {}
            }
            if !self.is_paused && mem::take(&mut has_news) {
                self.live.refresh();
                needs_redraw = true;
            }
            if needs_redraw {
                self.redraw(terminal)?;
            }
            // Any event calls for a redraw, a change of the terminal's size included.
            needs_redraw = event::poll(POLL_TIME)?;
            if needs_redraw && let Event::Key(key) = event::read()? {
                if is_quit(key) {
                    return Ok(End::Quit);
                }
                if key.kind != KeyEventKind::Release {
                    self.press(key.code);
                }
            }
        }
    }

    fn press(&mut self, key: KeyCode) {
        match key {
            KeyCode::Up | KeyCode::Char('k') => self.move_cursor(-1),
            KeyCode::Down | KeyCode::Char('j') => self.move_cursor(1),
            KeyCode::PageUp => self.move_cursor(-PAGE_STEP),
            KeyCode::PageDown => self.move_cursor(PAGE_STEP),
            KeyCode::Enter | KeyCode::Right => {
                // This ties the cursor to its row, so that it is still there on the way back.
                self.move_cursor(0);
                if let Some(page) = self.current.cursor.clone() {
                    self.open(page);
                }
            }
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => {
                if let Some(visit) = self.earlier.pop() {
                    self.current = visit;
                }
            }
            KeyCode::Char('a') => self.open(Page::AllFunctions),
            KeyCode::Char('p') => self.is_paused = !self.is_paused,
            _ => {}
        }
    }

    fn move_cursor(&mut self, rows: isize) {
        let links = &self.listing.links;
        let wanted = self.list.selected().unwrap_or(0).saturating_add_signed(rows);
        self.current.cursor = links.get(wanted).or(links.last()).cloned();
    }

    fn open(&mut self, page: Page) {
        let left = mem::replace(&mut self.current, Visit { page, cursor: None });
        self.earlier.push(left);
    }

    /// Lays the current page out anew for the terminal's width, and draws it.
    fn redraw(&mut self, terminal: &mut DefaultTerminal) -> io::Result<()> {
        self.listing = Listing::new(&self.current.page, &self.live);
        let cursor = self.current.cursor.as_ref();
        let row = self.listing.links.iter().position(|link| Some(link) == cursor);
        self.list.select(Some(row.unwrap_or(0)));

        let screen = Screen { width: terminal.size()?.width.into(), colour: false };
        let mut table = Vec::new();
        self.listing.grid.write(&mut table, screen)?;
        terminal.draw(|frame| self.draw(frame, &String::from_utf8_lossy(&table)))?;
        Ok(())
    }

    /// The first line of `table` is its header, which stays in place while the rest scrolls.
    fn draw(&mut self, frame: &mut Frame, table: &str) {
        let layout = Layout::vertical([Length(1), Length(1), Length(1), Fill(1), Length(1)]);
        let [status, title, header, rows, keys] = layout.areas(frame.area());
        let mut lines = table.lines();
        frame.render_widget(clean(&self.status()).into_owned(), status);
        frame.render_widget(clean(&self.listing.title).into_owned().bold(), title);
        frame.render_widget(lines.next().unwrap_or_default().dim(), header);
        let list = List::new(lines).highlight_style(Style::new().reversed());
        frame.render_stateful_widget(list, rows, &mut self.list);
        frame.render_widget(KEYS.dim(), keys);
    }

    fn status(&self) -> String {
        let Profile { meta, accounts, .. } = self.live.profile();
        let state = if self.is_paused { "paused on" } else { "the last" };
        format!(
            "palpatine top: {}, {state} {} of {}; {} samples so far, {} lost",
            meta.target,
            duration(RECENT as f64),
            meta.events[0].name,
            grouped(accounts.reached),
            grouped(accounts.lost_samples())
        )
    }
}

/// In raw mode Ctrl-C raises no signal, and arrives as a key.
fn is_quit(key: KeyEvent) -> bool {
    let is_ctrl_c = key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL;
    is_ctrl_c || key.code == KeyCode::Char('q')
}
