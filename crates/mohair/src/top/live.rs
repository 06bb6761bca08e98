//! The terminal, and the loop that serves keys, refreshes and signals.

use std::io::{self, Stdout};
use std::mem::ManuallyDrop;
use std::process::ExitCode;
use std::time::Duration;

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::style::Color;
use rustix::process::{Signal, kill_current_process_group};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::contents::{Contents, ContentsBuilder};
use super::draw;
use super::page::{Overview, Page};
use super::pager::{Pager, Window, WindowRequest};
use super::screen::{Reaction, Screen};
use super::source::Source;
use crate::signals::StopSignals;

/// A log is followed, and a failure tried again, at least this often.
const QUICK_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub delay: Duration,
    pub columns_max: u16,
    pub rows_max: u16,
}

/// The result of one refresh.
enum Fetched {
    Contents(Box<Overview>, anyhow::Result<Contents>),
    Log(Window),
}

/// The terminal in full-screen mode. It is restored when this is dropped, or on a panic.
struct Terminal {
    /// This is never dropped, since ratatui's `drop` panics if the terminal has gone.
    inner: ManuallyDrop<ratatui::Terminal<CrosstermBackend<Stdout>>>,
    has_colour: bool,
}

pub async fn run(source: Source, mut screen: Screen, options: Options) -> anyhow::Result<ExitCode> {
    let mut signals = StopSignals::listen()?;
    let mut quit = signal(SignalKind::quit())?;
    let mut terminal = Terminal::take()?;
    let mut events = read_events();
    let refresh_after = |delay, screen: &Screen| {
        let source = &source;
        let page = screen.view().page.clone();
        let log = screen.pager.as_ref().map(Pager::request);
        Box::pin(async move {
            tokio::time::sleep(delay).await;
            fetch(source, page, log).await
        })
    };
    let mut refresh = refresh_after(options.delay, &screen);
    loop {
        // A key that is held down must not queue up drawings.
        if events.is_empty() {
            terminal.draw(&mut screen, options)?;
        }
        tokio::select! {
            stop = signals.next() => return Ok(ExitCode::from(stop.exit_code())),
            _ = quit.recv() => return Ok(ExitCode::from(131)),
            event = events.recv() => match event.transpose()? {
                None => return Ok(ExitCode::FAILURE),
                Some(Event::Key(key)) if key.kind != KeyEventKind::Release => match screen.press(key) {
                    Reaction::Redraw => {}
                    Reaction::Refresh => refresh = refresh_after(Duration::ZERO, &screen),
                    Reaction::Suspend => terminal.suspend()?,
                    Reaction::Quit => return Ok(ExitCode::SUCCESS),
                },
                Some(_) => {}
            },
            fetched = &mut refresh => {
                screen.error = fetched.and_then(|fetched| show(fetched, &mut screen)).err().map(|error| format!("{error:#}"));
                let is_urgent = screen.error.is_some() || screen.pager.is_some();
                refresh = refresh_after(if is_urgent { QUICK_DELAY.min(options.delay) } else { options.delay }, &screen);
            }
        }
    }
}

async fn fetch(source: &Source, page: Page, log: Option<WindowRequest>) -> anyhow::Result<Fetched> {
    if let Some(request) = log {
        let user = source.client.user().to_owned();
        return Ok(Fetched::Log(tokio::task::spawn_blocking(move || request.fetch(&user)).await??));
    }
    let overview = source.overview().await?;
    let listing = source.listing(&page, &overview).await;
    let contents =
        listing.map(|listing| ContentsBuilder { overview: &overview, is_plain: false }.contents(&listing));
    Ok(Fetched::Contents(overview.into(), contents))
}

fn show(fetched: Fetched, screen: &mut Screen) -> anyhow::Result<()> {
    match fetched {
        Fetched::Log(window) => screen.pager.as_mut().map_or((), |pager| pager.show(window)),
        Fetched::Contents(overview, contents) => {
            screen.overview = *overview;
            screen.view_mut().show(contents?);
        }
    }
    Ok(())
}

fn read_events() -> mpsc::Receiver<io::Result<Event>> {
    let (sender, events) = mpsc::channel(256);
    std::thread::spawn(move || while sender.blocking_send(event::read()).is_ok() {});
    events
}

impl Terminal {
    fn take() -> io::Result<Self> {
        let usual_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            leave();
            usual_hook(panic);
        }));
        let inner = ManuallyDrop::new(ratatui::Terminal::new(CrosstermBackend::new(io::stdout()))?);
        let terminal =
            Self { inner, has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) };
        enter().map(|()| terminal)
    }

    /// Stops this process as Ctrl-Z does, and returns once the shell has brought it back.
    fn suspend(&mut self) -> io::Result<()> {
        leave();
        kill_current_process_group(Signal::TSTP)?;
        enter()?;
        let area = self.inner.get_frame().area();
        self.inner.resize(area)
    }

    fn draw(&mut self, screen: &mut Screen, options: Options) -> io::Result<()> {
        let has_colour = self.has_colour;
        self.inner.draw(|frame| {
            let width = frame.area().width.min(options.columns_max);
            let height = frame.area().height.min(options.rows_max);
            for (y, line) in (0..height).zip(draw::lines(screen, width.into(), height.into())) {
                frame.buffer_mut().set_line(0, y, &line, width);
            }
            if !has_colour {
                frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
            }
        })?;
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        leave();
    }
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), terminal::EnterAlternateScreen, terminal::Clear(terminal::ClearType::All))
}

fn leave() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}
