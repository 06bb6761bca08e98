//! Where the user is, and what each key does there.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::contents::Target;
use super::page::{Overview, Page};
use super::pager::Pager;
use super::view::View;

pub const TABS: [Page; 3] = [Page::Applications, Page::Queues, Page::Nodes];

/// The state of the live display: the three tabs, the views opened from them, and the pager. Keys go to
/// [`Screen::press`], and `draw` reads the fields.
#[derive(Debug)]
pub struct Screen {
    pub overview: Overview,
    /// Why the last refresh failed. The older stats stay on the screen meanwhile.
    pub error: Option<String>,
    tabs: [View; 3],
    pub tab: usize,
    /// The views that were opened from the tab, the present one last.
    pub opened: Vec<View>,
    pub pager: Option<Pager>,
    pub is_typing: bool,
    pub shows_help: bool,
    /// How many rows the last drawing had room for.
    pub page_rows: usize,
}

/// What the loop must do after a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    Redraw,
    Refresh,
    Suspend,
    Quit,
}

impl Screen {
    pub fn new(overview: Overview, first: View) -> Self {
        let mut tabs = TABS.map(View::new);
        let mut opened = Vec::new();
        let tab = TABS.iter().position(|page| *page == first.page);
        match tab {
            Some(tab) => tabs[tab] = first,
            None => opened.push(first),
        }
        let tab = tab.unwrap_or(0);
        Self {
            overview,
            error: None,
            tabs,
            tab,
            opened,
            pager: None,
            is_typing: false,
            shows_help: false,
            page_rows: 1,
        }
    }

    pub fn view(&self) -> &View {
        self.opened.last().unwrap_or(&self.tabs[self.tab])
    }

    pub fn view_mut(&mut self) -> &mut View {
        self.opened.last_mut().unwrap_or(&mut self.tabs[self.tab])
    }

    pub fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) -> Reaction {
        match code {
            KeyCode::Char('c') if modifiers == KeyModifiers::CONTROL => return Reaction::Quit,
            KeyCode::Char('z') if modifiers == KeyModifiers::CONTROL => return Reaction::Suspend,
            KeyCode::Char(_) if modifiers.contains(KeyModifiers::CONTROL) => {}
            _ if self.is_typing => self.type_filter(code),
            _ if self.shows_help => self.shows_help = false,
            KeyCode::Char('q') => return Reaction::Quit,
            KeyCode::Char('?' | 'h') | KeyCode::F(1) => self.shows_help = true,
            _ if self.pager.is_some() => return self.press_in_pager(code),
            _ => return self.press_in_table(code),
        }
        Reaction::Redraw
    }

    fn type_filter(&mut self, code: KeyCode) {
        let view = self.view_mut();
        match code {
            KeyCode::Char(c) => view.filter.push(c),
            KeyCode::Backspace => drop(view.filter.pop()),
            KeyCode::Esc => view.filter.clear(),
            _ => {}
        }
        view.arrange();
        self.is_typing = !matches!(code, KeyCode::Enter | KeyCode::Esc);
    }

    /// By how many rows a key moves.
    fn movement(&self, code: KeyCode) -> Option<isize> {
        let page = self.page_rows.max(1).cast_signed();
        Some(match code {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp | KeyCode::Char('b') => -page,
            KeyCode::PageDown | KeyCode::Char(' ') => page,
            _ => return None,
        })
    }

    fn press_in_table(&mut self, code: KeyCode) -> Reaction {
        let movement = self.movement(code);
        let tab = self.tab;
        let view = self.view_mut();
        match code {
            _ if let Some(rows) = movement => view.move_cursor(rows),
            KeyCode::Home | KeyCode::Char('g') => view.move_cursor(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => view.move_cursor(isize::MAX),
            KeyCode::Char('>' | '.' | 's') => view.sort_by_next(1),
            KeyCode::Char('<' | ',' | 'S') => view.sort_by_next(-1),
            KeyCode::Char('r') => {
                view.is_reversed ^= true;
                view.arrange();
            }
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Esc if !view.filter.is_empty() => self.type_filter(code),
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => {
                return self.navigate(|screen| drop(screen.opened.pop()));
            }
            KeyCode::Enter | KeyCode::Right => match view.selected().and_then(|entry| entry.target.clone()) {
                Some(Target::Page(page)) => {
                    return self.navigate(|screen| screen.opened.push(View::new(page)));
                }
                Some(Target::Logs(container)) => {
                    return self.navigate(|screen| screen.pager = Some(Pager::new(*container)));
                }
                None => {}
            },
            KeyCode::Tab => return self.open_tab(tab + 1),
            KeyCode::BackTab => return self.open_tab(tab + TABS.len() - 1),
            KeyCode::Char(digit @ '1'..='3') => return self.open_tab(digit as usize - '1' as usize),
            _ => {}
        }
        Reaction::Redraw
    }

    fn press_in_pager(&mut self, code: KeyCode) -> Reaction {
        let movement = self.movement(code);
        let Some(pager) = &mut self.pager else { return Reaction::Redraw };
        match code {
            _ if let Some(rows) = movement => pager.scroll(rows),
            KeyCode::Home | KeyCode::Char('g') => pager.go_to_tenth(0),
            KeyCode::End | KeyCode::Char('G' | 'f') => pager.go_to_tenth(10),
            KeyCode::Char(digit @ '0'..='9') => pager.go_to_tenth(digit as u64 - '0' as u64),
            KeyCode::Tab | KeyCode::BackTab => {
                pager.next_file(if code == KeyCode::Tab { 1 } else { -1 });
                return Reaction::Refresh;
            }
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => {
                return self.navigate(|screen| screen.pager = None);
            }
            _ => {}
        }
        if pager.needs_window() { Reaction::Refresh } else { Reaction::Redraw }
    }

    fn open_tab(&mut self, tab: usize) -> Reaction {
        self.navigate(|screen| {
            screen.tab = tab % TABS.len();
            screen.opened.clear();
        })
    }

    fn navigate(&mut self, change: impl FnOnce(&mut Self)) -> Reaction {
        change(self);
        self.error = None;
        Reaction::Refresh
    }
}
