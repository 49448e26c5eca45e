//! Draws a window in a terminal, and handles the user's keys.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Row, Table, TableState};
use syscap_base::text::{escape_control, percent, truncate};

use super::window::{FunctionName, ThreadName, Window};
use crate::shared::header::WARNING_PREFIX;
use crate::shared::shorten::shorten;

const KEYS_ON_EVERY_PAGE: &str = "/ filter  o order  p pause  s save  Esc back  q quit";
const PAGE_ROWS: isize = 10;
const LIBRARY_COLUMNS: u16 = 22;
/// In a narrow terminal, the library gives way to the name.
const MIN_NAME_COLUMNS: u16 = 30;
const SHARE_COLUMNS: u16 = 7;

/// What the program must do about a key.
pub enum Action {
    Save,
    Quit,
}

#[derive(Clone, PartialEq)]
enum Page {
    Functions,
    Threads,
    /// The callers and callees of one function.
    Calls(FunctionName),
}

/// What a row stands for.
#[derive(Clone, PartialEq)]
enum Item {
    Function(FunctionName),
    Caller(FunctionName),
    Callee(FunctionName),
    Thread(ThreadName),
}

pub struct Screen {
    live: Window,
    /// The window as it was when the user paused.
    paused: Option<Window>,
    page: Page,
    /// The only thread whose functions are shown.
    thread: Option<ThreadName>,
    /// Text that the name of each row must contain, in any case.
    filter: String,
    is_editing_filter: bool,
    sorts_by_total: bool,
    /// The selection follows its row when the order changes. Without one, the first row is selected.
    selected: Option<Item>,
    table: TableState,
    /// A sentence that stays until the next key.
    pub message: String,
}

impl Screen {
    pub fn new(window: Window) -> Self {
        Self {
            live: window,
            paused: None,
            page: Page::Functions,
            thread: None,
            filter: String::new(),
            is_editing_filter: false,
            sorts_by_total: false,
            selected: None,
            table: TableState::default(),
            message: String::new(),
        }
    }

    pub fn live_window(&mut self) -> &mut Window {
        &mut self.live
    }

    pub fn shown_window(&self) -> &Window {
        self.paused.as_ref().unwrap_or(&self.live)
    }

    pub fn press(&mut self, key: KeyCode) -> Option<Action> {
        self.message.clear();
        match key {
            KeyCode::Up => self.move_selection(-1),
            KeyCode::Down => self.move_selection(1),
            KeyCode::PageUp => self.move_selection(-PAGE_ROWS),
            KeyCode::PageDown => self.move_selection(PAGE_ROWS),
            KeyCode::Home => self.selected = None,
            KeyCode::Esc => self.go_back(),
            KeyCode::Enter if self.is_editing_filter => self.is_editing_filter = false,
            KeyCode::Backspace if self.is_editing_filter => drop(self.filter.pop()),
            KeyCode::Char(character) if self.is_editing_filter => self.filter.push(character),
            KeyCode::Enter => self.open_selected(),
            KeyCode::Char('k') => self.move_selection(-1),
            KeyCode::Char('j') => self.move_selection(1),
            KeyCode::Char('/') => self.is_editing_filter = true,
            KeyCode::Char('t') if self.page == Page::Threads => self.open(Page::Functions),
            KeyCode::Char('t') => self.open(Page::Threads),
            KeyCode::Char('o') => self.sorts_by_total = !self.sorts_by_total,
            KeyCode::Char('p' | ' ') => {
                self.paused = self.paused.is_none().then(|| self.live.clone())
            }
            KeyCode::Char('s') => return Some(Action::Save),
            KeyCode::Char('q') => return Some(Action::Quit),
            _ => {}
        }
        None
    }

    fn open(&mut self, page: Page) {
        self.page = page;
        self.filter.clear();
        self.selected = None;
    }

    fn go_back(&mut self) {
        if self.is_editing_filter || !self.filter.is_empty() {
            self.is_editing_filter = false;
            self.filter.clear();
        } else if self.page != Page::Functions {
            self.open(Page::Functions);
        } else {
            self.thread = None;
        }
    }

    fn open_selected(&mut self) {
        let rows = self.rows();
        match rows.get(self.selected_index(&rows)).map(|(item, _)| item.clone()) {
            Some(Item::Function(function) | Item::Caller(function) | Item::Callee(function)) => {
                self.open(Page::Calls(function));
            }
            Some(Item::Thread(thread)) => {
                self.thread = Some(thread);
                self.open(Page::Functions);
            }
            None => {}
        }
    }

    fn move_selection(&mut self, distance: isize) {
        let rows = self.rows();
        let index = self.selected_index(&rows).saturating_add_signed(distance);
        self.selected = rows.get(index).or(rows.last()).map(|(item, _)| item.clone());
    }

    fn selected_index(&self, rows: &[(Item, [u64; 2])]) -> usize {
        rows.iter().position(|(item, _)| Some(item) == self.selected.as_ref()).unwrap_or(0)
    }

    /// The rows of the current page that pass the filter.
    fn rows(&self) -> Vec<(Item, [u64; 2])> {
        let (window, thread) = (self.shown_window(), self.thread.as_ref());
        let mut rows = Vec::new();
        match &self.page {
            Page::Functions => {
                rows.extend(
                    window
                        .functions(thread)
                        .into_iter()
                        .map(|(it, cost)| (Item::Function(it), cost)),
                );
                if self.sorts_by_total {
                    rows.sort_by_key(|&(_, [_, total])| std::cmp::Reverse(total));
                }
            }
            Page::Threads => {
                rows.extend(window.threads().into_iter().map(|(it, cost)| (Item::Thread(it), cost)))
            }
            Page::Calls(function) => {
                let [callers, callees] = window.neighbours(function, thread);
                rows.extend(callers.into_iter().map(|(it, cost)| (Item::Caller(it), cost)));
                rows.extend(callees.into_iter().map(|(it, cost)| (Item::Callee(it), cost)));
            }
        }
        let filter = self.filter.to_lowercase();
        if !filter.is_empty() {
            rows.retain(|(item, _)| {
                item.names().iter().any(|name| name.to_lowercase().contains(&filter))
            });
        }
        rows
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let window = self.shown_window();
        let line = |text: &str| Line::from(escape_control(text).into_owned());
        let mut header = vec![line(window.title()).bold()];
        header.push(match (window.is_empty(), &self.paused) {
            (true, _) => line("Collecting the first samples."),
            (false, None) => line(&window.summary()),
            (false, Some(_)) => line(&format!("PAUSED. {}", window.summary())).yellow(),
        });
        header.extend(
            window
                .warnings()
                .iter()
                .map(|it| line(&format!("{WARNING_PREFIX}{it}")).yellow())
                .take(2),
        );
        if let Some(ThreadName { name, tid, .. }) = &self.thread {
            header.push(line(&format!("Only the thread {name} ({tid}); shares are of its time.")));
        }
        if let Page::Calls(function) = &self.page {
            header.push(line(&format!("Callers and callees of {}", function.name)).bold());
        }
        let keys = match self.page {
            Page::Threads => format!("Enter select  t back  {KEYS_ON_EVERY_PAGE}"),
            _ => format!("Enter callers  t threads  {KEYS_ON_EVERY_PAGE}"),
        };
        let footer = match () {
            () if self.is_editing_filter => line(&format!("Filter: {}_", self.filter)),
            () if !self.message.is_empty() => line(&self.message).yellow(),
            () if !self.filter.is_empty() => line(&format!("Filter: {}    {keys}", self.filter)),
            () => line(&keys).dim(),
        };
        let heights = [
            Constraint::Length(header.len() as u16 + 1),
            Constraint::Fill(1),
            Constraint::Length(1),
        ];
        let [top, middle, bottom] = Layout::vertical(heights).areas(frame.area());
        frame.render_widget(ratatui::text::Text::from(header), top);
        frame.render_widget(footer, bottom);
        self.draw_table(frame, middle);
    }

    fn draw_table(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let rows = self.rows();
        let selected = self.selected_index(&rows);
        let window = self.shown_window();
        let all = window.total(self.thread.as_ref());
        let text_columns = area.width.saturating_sub(2 * SHARE_COLUMNS + 3);
        let library_columns = LIBRARY_COLUMNS.min(text_columns.saturating_sub(MIN_NAME_COLUMNS));
        let name_columns = text_columns - library_columns;
        // Rows far below the selection cannot be on the screen.
        let cells =
            rows.iter().take(selected + usize::from(area.height)).map(|(item, [own, total])| {
                let [first, second] = match item {
                    Item::Function(_) => [percent(*own, all), percent(*total, all)],
                    Item::Caller(_) => ["caller".into(), percent(*total, all)],
                    Item::Callee(_) => ["callee".into(), percent(*total, all)],
                    Item::Thread(thread) => {
                        [percent(*own, window.micros()), thread.tid.to_string()]
                    }
                };
                let [name, place] = item.names();
                let place = match item {
                    Item::Thread(thread) => format!("{place} ({})", thread.pid),
                    _ => place.into(),
                };
                let width = SHARE_COLUMNS.into();
                let name = shorten(name, name_columns.into());
                Row::new([
                    format!("{first:>width$}"),
                    format!("{second:>width$}"),
                    name,
                    truncate(&escape_control(&place), library_columns.into()),
                ])
            });
        let titles = match self.page {
            Page::Functions if self.sorts_by_total => ["   Self", " Total↓", "Function", "Library"],
            Page::Functions => ["  Self↓", "  Total", "Function", "Library"],
            Page::Threads => ["    CPU", "    TID", "Thread", "Process"],
            Page::Calls(_) => ["", "  Total", "Function", "Library"],
        };
        let widths = [SHARE_COLUMNS, SHARE_COLUMNS, name_columns, library_columns];
        let table = Table::new(cells.collect::<Vec<_>>(), widths)
            .header(Row::new(titles).bold())
            .row_highlight_style(Style::new().reversed());
        self.table.select(Some(selected));
        frame.render_stateful_widget(table, area, &mut self.table);
    }
}

impl Item {
    /// The item's own name, and that of its library or program.
    fn names(&self) -> [&str; 2] {
        match self {
            Self::Function(function) | Self::Caller(function) | Self::Callee(function) => {
                [&function.name, function.library()]
            }
            Self::Thread(thread) => [&thread.name, &thread.program],
        }
    }
}
