//! The `report` command, its files, and shards.

use std::{fs, process};

use predicates::prelude::*;
use predicates::str::contains;

use crate::logs::with_log;
use crate::sandbox::{Sandbox, cells};

/// A script that clicks on the table's headings, and replaces the page with what it then showed.
const CLICK_SCRIPT: &str = r#"<script>
const table = [...document.querySelectorAll("table")].find((candidate) => candidate.tHead.textContent.includes("device us"));
const after = (heading) => {
  [...table.tHead.querySelectorAll("button")].find((button) => button.textContent == heading).click();
  return [...table.tBodies[0].rows].map((row) => row.cells[0].textContent).join(" ");
};
const isDrawn = (svg) => svg.getBoundingClientRect().height > 100 && svg.querySelector("text");
const seen = [after("calls"), after("calls"), after("group"), [...document.querySelectorAll("svg")].filter(isDrawn).length];
seen.push(document.images.length, performance.getEntriesByType("resource").length);
document.body.replaceChildren(encodeURIComponent(seen.join("|")));
</script>"#;

#[test]
#[ignore = "needs Chromium"]
fn the_page_sorts_in_a_browser_needs_no_other_file_and_keeps_names_as_text() {
    let sandbox = Sandbox::new();
    sandbox.write("s.csv", "name,m,n,k,calls\ng10,2,2,2,9\n</script><img/src=x>,3,3,3,10\ng9,4,4,4,200\n");
    sandbox.on_fake("gfx942", "run s.csv --impl *-loop --out out").assert().success();
    sandbox.write("alone.html", &sandbox.read("out/report.html").replace("</body>", CLICK_SCRIPT));

    let mut browser = process::Command::new("chromium-headless-shell");
    browser.args(["--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]);
    browser.arg(format!("--user-data-dir={}", sandbox.path("profile").display()));
    browser.arg(format!("file://{}", sandbox.path("alone.html").display()));
    let output = String::from_utf8(browser.output().expect("chromium-headless-shell").stdout).unwrap();
    let odd = "%3C%2Fscript%3E%3Cimg%2Fsrc%3Dx%3E";
    let seen =
        format!("<body>g9 {odd} g10|g10 {odd} g9|{odd} g9 g10|3|0|0").replace(' ', "%20").replace('|', "%7C");
    assert!(output.contains(&seen), "{}", output.split("<body>").last().unwrap());
}

#[test]
fn a_report_leads_with_the_answer_and_exports_the_vendors_faster_solutions() {
    let sandbox = with_log();
    sandbox
        .on_fake("gfx942", "run model.log --impl as-logged,*-searched --cache warm --out out")
        .assert()
        .success();
    let answer = "the time as logged is 25.0 us (measured). That covers 5 of 6 calls (83.3%)";
    let mut command = sandbox.wavefill("report out --out shared");
    command
        .env_clear()
        .assert()
        .success()
        .stdout(contains(answer).and(contains("HIPBLASLT_TUNING_OVERRIDE_FILE=")));

    let markdown = sandbox.read("shared/report.md");
    assert!(markdown.lines().nth(4).unwrap().contains(answer), "{markdown}");
    assert!(markdown.contains("| Use another of rocBLAS's solutions | 2 | 9.00 us | 36.0% |"), "{markdown}");
    assert_eq!(markdown, sandbox.read("out/report.md"));
    let rocblas = sandbox.read("shared/rocblas-override.csv");
    assert_eq!(
        Vec::from_iter(rocblas.lines().skip(1)),
        [
            "N,N,8,4,3,16,1,2,8,16,8,0,64,32,bf16_r,f32_r,f32_r,2",
            "T,N,24,8,1,16,1,0,20,16,24,0,0,0,f32_r,f32_r,f32_r,2",
            "T,N,24,8,1,16,1,0,20,16,24,1,1,1,f32_r,f32_r,f32_r,2",
            "T,N,24,8,1,16,1,0,20,16,24,480,128,192,f32_r,f32_r,f32_r,2",
        ]
    );
    let hipblaslt = sandbox.read("shared/hipblaslt-override.txt");
    let mut rows =
        crate::sandbox::rows_of(hipblaslt.strip_prefix("Git Version: 5b515cf1bc\n").unwrap().as_bytes());
    assert!(rows[0].len() == 37 && rows.remove(1)["transA"] == "transA");
    assert_eq!(
        cells(&rows, "transA transB m n k a_type b_type c_type compute_type solution_index"),
        ["T N 32 16 48 f16_r f16_r f16_r f32_r 1002", "T N 32 16 64 f8_fnuz_r bf8_fnuz_r f16_r f32_r 1002"]
    );
}

#[test]
fn a_report_replaces_and_removes_only_what_an_earlier_one_wrote() {
    let sandbox = with_log();
    let arguments = "run model.log --impl as-logged,*-searched --cache warm --group 8x*";
    sandbox.on_fake("gfx942", &format!("{arguments} --out out")).assert().success();
    sandbox.on_fake("gfx942", &format!("{arguments} --solutions 2 --out plain")).assert().success();
    let report = |run: &str| sandbox.wavefill(&format!("report {run} --out paper")).assert();

    fs::create_dir(sandbox.path("paper")).unwrap();
    let theirs = ["report.tex", "model-throughput.svg", "other-speedup.png", "run2-rocblas-override.csv"];
    theirs.iter().for_each(|name| sandbox.write(&format!("paper/{name}"), "mine"));
    report("out").code(2).stderr(contains("model-throughput.svg, report.tex"));
    assert_eq!(sandbox.files_in("paper").len(), theirs.len());
    assert!(theirs.iter().all(|name| sandbox.read(&format!("paper/{name}")) == "mine"));

    theirs[..2].iter().for_each(|name| fs::remove_file(sandbox.path("paper").join(name)).unwrap());
    report("out").success();
    assert!(sandbox.path("paper/rocblas-override.csv").exists());
    report("plain").success();
    assert!(!sandbox.path("paper/rocblas-override.csv").exists());
    assert!(theirs[2..].iter().all(|name| sandbox.read(&format!("paper/{name}")) == "mine"));

    let edited = sandbox.read("paper/report.md") + "My conclusion.\n";
    sandbox.write("paper/report.md", &edited);
    report("out").code(2).stderr(contains("report.md"));
    assert_eq!(sandbox.read("paper/report.md"), edited);
}

#[test]
fn where_nothing_is_faster_the_answer_is_to_change_nothing() {
    let sandbox = with_log();
    let arguments =
        "run model.log --impl as-logged,*-searched --solutions 2 --cache warm --group 8x* --out out";
    let said = contains("Change nothing").and(contains("covers 2 of 6 calls"));
    sandbox.on_fake("gfx942", arguments).assert().success().stdout(said);
    assert!(sandbox.files_in("out").iter().all(|name| !name.contains("override")));
}

#[test]
fn shards_split_the_groups_and_their_report_is_that_of_the_whole() {
    let sandbox = Sandbox::new();
    sandbox.write("s.csv", "m,n,k,calls\n2,2,2,1\n9,9,9,20\n4,4,4,300\n");
    let run =
        |flags: &str| sandbox.on_fake("gfx942", &format!("run s.csv --impl *-loop --out {flags}")).assert();
    run("whole").success();
    run("sweep/0 --shard 0/2").code(2).stderr(contains("I from 1 to N"));
    run("none --shard 4/4").success().stdout(contains("has 0 of the 3 groups"));
    run("sweep/1 --shard 1/2").success();
    sandbox.wavefill("report sweep --out part").assert().success().stderr(contains("missing: 2/2"));
    run("sweep/2 --shard 2/2").success();
    assert_eq!(["sweep/1", "sweep/2"].map(|shard| sandbox.results_in(shard).len()), [1, 2]);

    sandbox
        .wavefill("report sweep/2 sweep/1")
        .assert()
        .success()
        .stdout(contains("covers 321 of 321"))
        .stderr("");
    let leading = |directory: &str| {
        let text = sandbox.read(&format!("{directory}/report.md"));
        text[..text.find("### Every group").unwrap()].to_owned()
    };
    assert_eq!(leading("sweep/2"), leading("whole"));
    sandbox.wavefill("compare whole sweep").assert().success().stdout(contains("Of 3 measured pairs"));
    sandbox.wavefill("report sweep --out whole").assert().code(2).stderr(contains("holds another run"));
}
