// node fleet.mjs CASE URL [ARGUMENT...]: checks a fleet's page. `tests/tests/e2e/fleet_page.rs` makes the fleet,
// in which node3 of service1 has become dearer.
import assert from "node:assert/strict";
import { newVisitor, rest, run, url } from "./driver.mjs";

const total = async (visitor) => (await visitor.text("#facts")).match(/[\d,]+ samples/)[0];

await run({
  async overview() {
    const { page, text, click, sees, loading, drag, hottest } = await newVisitor(url);
    await sees("#services", /service1 [\d.]+ CPUsservice0/);
    await sees("#changes", /1 +service1 [\d-]+ [\d:]+ GMT\+5:30 Dearer work: validate .*Only the host node3/);
    await sees("#members", /Unlike their peershost node3 of service1 spends/);
    await page.select("#rank", "host");
    assert.equal(await text("#members td.name"), "node3");
    assert.equal(await page.$eval("#recent", (menu) => menu.selectedOptions[0].text), "Latest hour with data");

    await loading(click("#changes", "Before and after"));
    assert.equal(await hottest(), "validate");
    assert.equal(await page.$$eval("section.side:not([hidden]) canvas", (all) => all.filter((one) => one.height > 100).length), 2);
    await loading(click("#after-filters", "host"));
    assert.match(await text("#before-filters"), /host = node3/);
    assert.doesNotMatch(await text("#after-filters"), /host/);

    await page.goto(url);
    await loading(drag(0.1, 0.3, "#overview"));
    assert.equal(await page.$eval("#recent", (menu) => menu.selectedOptions[0].text), "Fixed time");
    assert.doesNotMatch(await text("#functions"), /validate/);
    await loading(click("#services", "service0"));
    assert.equal(await text("#filters"), "✕ service = service0");
  },

  async twoVisitors() {
    const first = await newVisitor(`${url}?from=-3h&service=service1`);
    await first.click("#phases", "1 ");
    await first.drag(0.1, 0.2);
    await first.page.type("#search", "f1");
    const link = first.page.url();
    assert.match(link, /\?from=\d{4}-[^&]*&to=\d{4}-.*#.*phase=service1/);
    await first.sees("#summary .scope", /^Of the phase/);

    for (const query of ["service=absent", "from=2020-01-01&to=2020-01-02&host=node1", "from=-1h&to=-2h&host=node1"]) {
      const other = await newVisitor(`${url}?${query}`);
      assert.match(await other.text("#refusal"), /^[A-Z][^`]*\.$/);
      assert.doesNotMatch(await other.text("#refusal"), /--/);
      assert.match(await other.text("#filters"), /^✕ (service = absent|host = node1)$/);
      assert.equal(await other.page.$eval("#functions", (section) => section.checkVisibility()), false);
    }
    for (const host of [0, 1, 2, 4, 5]) await fetch(`${url}?host=node${host}`).then((answer) => answer.text());
    const second = await newVisitor(link);
    await second.sees("#summary .scope", /^Of the phase/);
    for (const part of ["#selection", "#summary", "#functions"]) assert.equal(await second.text(part), await first.text(part));

    const before = first.settings();
    await first.page.select("#label", "version");
    await first.page.type("#value", "1");
    await first.loading(first.page.keyboard.press("Enter"));
    assert.deepEqual(first.settings(), before);
  },

  // The database has nothing yet. The argument is a file to make once the page has said so.
  async follows() {
    const visitor = await newVisitor(`${url}?from=-3h`);
    await visitor.sees("#refusal", /Nothing was recorded/);
    (await import("node:fs")).writeFileSync(rest[0], "");
    await visitor.sees("#functions", /shop::Part/);
    assert.equal(await visitor.text("#refusal"), "");
    assert.match(await total(visitor), /^[1-9]/);
  },

  async paused() {
    const { page, sees, text } = await newVisitor();
    const loaded = page.goto(`${url}?host=node1`);
    await sees("#progress", /Waiting for ClickHouse: \d s/);
    await loaded;
    assert.match(await text("#refusal"), /time limit/);
    assert.equal(await text("#filters"), "✕ host = node1");
  },

  async stopped() {
    const { text } = await newVisitor(`${url}?host=node1`);
    assert.match(await text("#refusal"), /no answer from/);
    assert.equal(await text("#filters"), "✕ host = node1");
  },

  // The arguments are the server's token, and the address and the token of another server.
  async tokens() {
    const [token, otherUrl, otherToken] = rest;
    const { page, loading, text, sees, settings } = await newVisitor(`${url}?service=service1#search=validate`);
    await page.type("#token", "wrong\n");
    await sees("#refusal", /not the token/);
    await page.$eval("#token", (field) => (field.value = ""));
    await loading(page.type("#token", `${token}\n`));
    assert.equal(await text("#filters"), "✕ service = service1");
    assert.equal(settings().search, "validate");

    await page.goto(`${otherUrl}#search=main?token=${encodeURIComponent(otherToken)}`);
    await sees("#functions", /main/);
    assert.equal(settings().search, "main");
    assert.equal((await page.goto(url)).status(), 200);
  },
});
