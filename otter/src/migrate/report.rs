//! What a migration tells the user: its plan, its status and its outcome.

use cdc_mysql::{Connection, quote};
use cdc_program::{Fault, Result, print, print_line};

use super::{
    fill, original,
    plan::{Origin, Plan},
    prepare,
    session::{Site, other_job},
    shadow,
    spec::{Mode, Spec, Subject},
    state::{Names, State, Step, working_name},
};
use crate::{
    counted,
    job::Claim,
    verify::{Definition, Pair},
};

pub fn step_name(step: Step) -> String {
    serde_json::to_value(step).ok().and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default()
}

pub fn advice(step: Step, state: &State) -> &'static str {
    match step {
        Step::Auditing => "not yet safe to switch: waiting until the application misses no writes",
        Step::Ready if state.spec.is_audited() => {
            "safe to switch: the tables are equal, and no write is missed; run `otter migrate switch`, then leave the old table"
        }
        Step::Ready => "ready; `otter migrate switch` puts it in place",
        Step::Switching => "switching, as soon as no transaction is open on the table for long",
        Step::Switched => "switched; `otter migrate finish` removes what is left",
        Step::Preparing => "preparing the new table",
        Step::Copying => "copying",
        Step::Verifying if !state.deferred.is_empty() => "verifying, and building indexes",
        Step::Verifying => "verifying",
        Step::Tidying => "switched, and putting its triggers back",
        Step::Cancelling => "being cancelled",
    }
}

pub fn switched(names: &Names, state: &State) -> String {
    let Names { table, old, .. } = names;
    let new = state.spec.to.as_ref().map(ToString::to_string).unwrap_or_default();
    match &state.spec {
        _ if state.is_instant => format!("{table} is altered; the server did it instantly"),
        spec if spec.is_audited() => format!(
            "it is safe to switch to {new}: the tables are equal (rows repaired: {}); `otter migrate finish` drops the old one",
            state.repaired_rows
        ),
        spec if spec.to.is_some() => {
            format!("{table} has moved to {new}; the old table refuses writes, and `otter migrate finish` drops it")
        }
        _ => format!("{table} is switched; `otter migrate finish` drops the old table, {old}"),
    }
}

pub async fn status(subject: &Subject, as_json: bool) -> Result<()> {
    let mut site = Site::of(subject).await?;
    let (state, is_running) = (site.state().await?, Claim::is_taken(&mut site.connection, &site.job).await?);
    let table = &site.table;
    let text = match &state {
        _ if as_json => serde_json::json!({
            "table": table.to_string(),
            "step": state.as_ref().map(|state| state.step),
            "running": is_running,
            "change": state.as_ref().map(|state| state.spec.show()),
            "progress": state.as_ref().map(|state| state.progress),
            "paused": state.as_ref().and_then(|state| state.pause.as_ref()),
            "repaired_rows": state.as_ref().map(|state| state.repaired_rows),
        })
        .to_string(),
        None => format!("{table} has no migration"),
        Some(state) => {
            let lines = [
                Some(format!("{table}: {}", advice(state.step, state))),
                Some(state.spec.show()),
                matches!(state.step, Step::Copying | Step::Verifying).then(|| state.progress.to_string()),
                state.pause.as_ref().filter(|_| is_running).map(|reason| format!("paused: {reason}")),
                (state.repaired_rows > 0).then(|| format!("rows repaired: {}", state.repaired_rows)),
                (!is_running && state.step != Step::Switched)
                    .then(|| "no otter is running it; `otter migrate run` goes on".to_owned()),
            ];
            lines.into_iter().flatten().collect::<Vec<_>>().join("\n  ")
        }
    };
    print_line(text)
}

/// Tries the change on an empty table, which is kept out of the binlog if the account may do that.
pub async fn preview(subject: &Subject, spec: Option<Spec>) -> Result<()> {
    let mut site = Site::of(subject).await?;
    let spec = match (site.state().await?, spec) {
        (Some(state), Some(spec)) if spec != state.spec => match state.is_instant && state.is_switched() {
            true => spec,
            false => return Err(other_job(&site.table, &state)),
        },
        (None, Some(spec)) => spec,
        _ => return status(subject, false).await,
    };
    let Site { connection: mut source, table, .. } = site;
    let (state, names) = (prepare::begin(&mut source, &table, &spec).await?, Names::new(&table, &spec));
    let mut pair = Pair { source, remote: None };
    if let Some(to) = &spec.to {
        pair.remote = Some(Connection::open(&to.url(subject.to.as_deref())?).await?);
        prepare::may_adopt(&mut pair, &names, &spec).await?;
        pair.remote = None;
    }
    let _ = pair.source.execute("SET sql_log_bin = 0").await;
    let probe = working_name(&table, "try");
    shadow::drop_table(&mut pair.source, &probe).await?;
    let describe = async {
        let old = original::read(&mut pair.source, &table).await?;
        if shadow::create_like(&mut pair.source, &old, &probe, &spec, true).await? {
            return Ok(format!(
                "plan for {table}: the server makes this change instantly. No row is copied, and no disk is needed.\n"
            ));
        }
        original::refuse_unfit(&mut pair.source, &old, &spec).await?;
        shadow::alter(&mut pair.source, &old, &probe, &spec).await?;
        let new: Definition = original::read(&mut pair.source, &probe).await?;
        let plan = Plan::new(&mut pair, old, new, &spec).await?;
        // The triggers' names must not be those of a job that begins meanwhile.
        let probe_names = Names { table: probe.clone(), new: probe.clone(), ..Names::new(&table, &spec) };
        prepare::examine(&mut pair, &plan, &probe_names, &state).await?;
        Ok::<_, Fault>(describe(&plan, &names, &state, &original::size(&mut pair.source, &table).await?))
    };
    let text = describe.await;
    shadow::drop_table(&mut pair.source, &probe).await?;
    print(text?.as_bytes()).map(drop)
}

fn describe(
    plan: &Plan,
    Names { table, new, old, .. }: &Names,
    State { spec, triggers, .. }: &State,
    size: &original::Size,
) -> String {
    let (follow, switch) = match (spec.mode, spec.to.is_some()) {
        (Mode::Chase, false) => ("chase the binlog", format!("rename {table} to {old}, and the new table to {table}")),
        (Mode::DoubleWrite, false) => {
            ("have triggers write to both tables", format!("rename {table} to {old}, and the new table to {table}"))
        }
        (Mode::Chase, true) => ("chase the binlog", format!("have {table} refuse writes")),
        (Mode::DoubleWrite, true) => {
            ("audit your application's writes to both tables", "say when it is safe to switch".to_owned())
        }
    };
    let create =
        String::from_utf8_lossy(&plan.new.create).replace(&plan.new.name.table, &new.table).replace('\n', "\n       ");
    let mut lines = vec![
        format!("plan for {table}:"),
        format!("  1. {create}"),
        format!("  2. copy about {} in chunks, and {follow}", counted(size.rows, "row")),
        "  3. verify every row by checksum".to_owned(),
        format!("  4. {switch}"),
    ];
    for (column, heir) in plan.old.table.columns.iter().zip(&plan.heirs) {
        match heir.map(|heir| &plan.new.table.columns[heir]) {
            None => {
                lines.push(format!("{} is dropped; the old table keeps its values until `finish`", quote(&column.name)))
            }
            Some(heir) if heir.name != column.name => {
                lines.push(format!("{} keeps its values as {}", quote(&column.name), quote(&heir.name)))
            }
            _ => {}
        }
    }
    for (column, _) in plan.origins.iter().filter(|(_, origin)| matches!(origin, Origin::Expression(_))) {
        let until = if fill::lasting(plan).any(|(lasting, _)| lasting == *column) {
            "`finish`"
        } else {
            "the switch, when a column that it reads is replaced"
        };
        lines.push(format!("{} is filled until {until}", quote(&plan.new.table.columns[*column].name)));
    }
    lines.extend(triggers.iter().map(|trigger| format!("trigger {} is carried over", quote(&trigger.name))));
    let megabytes = |bytes: u64| bytes.div_ceil(1_000_000);
    lines.push(format!(
        "disk needed: about {} MB for the new table, {} MB of binlog, and {} MB in the server's tmpdir to sort indexes\n",
        megabytes(size.data_bytes + size.index_bytes),
        megabytes(size.data_bytes),
        megabytes(size.index_bytes)
    ));
    lines.join("\n")
}
