// node page.mjs CASE URL: checks one page in Chromium. `tests/tests/e2e/page.rs` makes the pages.
import assert from "node:assert/strict";
import { newVisitor, rest, run, url } from "./driver.mjs";

const { page, requests, text, click, box, hottest, picture, settings, loading, sees, pressKeys, drag, clickFrame } =
  await newVisitor(url);

const cases = {
  // The page is of `split`, which runs sixty, thirty and ten in turn.
  async linked() {
    assert.equal(await hottest(), "sixty");
    const whole = await picture("#flame");
    await click("#phases", "thirty");
    assert.equal(await hottest(), "thirty");
    assert.notEqual(await picture("#flame"), whole);
    await page.reload();
    assert.equal(await hottest(), "thirty");
    await page.keyboard.press("Escape");
    assert.equal(await picture("#flame"), whole);

    await drag(0.93, 0.99);
    assert.equal(await hottest(), "ten");
    await click("#functions", "ten");
    assert.match(await text("#function"), /Callers.*main.*split\.c:\d+.*%0x[0-9a-f]+ +[a-z]+/s);
    await page.goBack();
    await page.waitForSelector("#function[hidden]");
    await page.focus("#theme");

    await page.keyboard.press("Escape");
    await pressKeys("#timeline canvas", ...Array(8).fill("ArrowRight"));
    assert.equal(await hottest(), "thirty");
    await page.keyboard.press("Escape");
    await page.click("#invert");
    await pressKeys("#flame canvas", "ArrowDown", "Enter");
    assert.match(page.url(), /zoom=.*sixty/);
    await page.keyboard.press(" ");
    assert.match(page.url(), /function=sixty/);
    await page.keyboard.press("Escape");
    await page.keyboard.press("Escape");
    await page.type("#search", "thirty");
    assert.match(await text("#flame-hint"), /^(2[89]|3[01])\.\d% matches/);
    assert.match(await text("#topdown"), /--count topdown/);
    assert.match(await text("#roofline"), /--count roofline/);
    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await background();
    await page.click("#theme");
    assert.notEqual(await background(), light);
    // The exported page must work offline.
    assert.deepEqual(requests.filter((address) => !/^(file|data):/.test(address)), []);
  },

  // The same page. Each step of the user's is one for the Back button.
  async steps() {
    await click("#phases", "sixty");
    await drag(0.1, 0.3);
    const before = settings();
    await page.type("#search", "six");
    await page.goBack();
    assert.deepEqual(settings(), before);
    await page.type("#search", "six");
    await page.keyboard.press("Escape");
    assert.deepEqual(settings(), before);

    await pressKeys("#functions tbody button", "Enter", "Tab", "Tab");
    assert.equal(await page.evaluate(() => document.activeElement.closest("#function") && document.activeElement.textContent), "main");
    await page.keyboard.press("Escape");
    assert.deepEqual(settings(), before);
    assert.equal(await page.evaluate(() => document.activeElement.dataset.key), "function sixty");

    await sees("#tree", /main.*sixty/);
    await pressKeys("#tree .branch > button:last-child", "ArrowLeft");
    assert.doesNotMatch(await text("#tree tbody"), /sixty/);
    await page.reload();
    assert.doesNotMatch(await text("#tree tbody"), /sixty/);
  },

  // The same page. `sixty` has no samples in the phase `thirty`, but for a few at its edge.
  async following() {
    const seconds = async () => Number((await text("#summary .figures")).match(/task-clock([\d.]+) (m?)s/)[1].replace(/^(\d{3})$/, "0.$1"));
    assert.ok((await seconds()) > 1.9);
    await click("#phases", "thirty");
    await sees("#summary .scope", /^Of the phase thirty\.$/);
    assert.ok(Math.abs((await seconds()) - 0.6) < 0.1);
    await page.goto(`${page.url()}&function=ten`);
    await sees("#function", /in the phase thirty/);
    await page.goto(page.url().replace(/phase=[^&]*/, "phase=absent"));
    await sees("#notice", /no phase absent/);
    await sees("#flame-hint", /No samples/);
  },

  // Two programs have run, which both begin in `_start`. `split` has the wider tower.
  async towers() {
    for (const depth of [1, 2, 4]) {
      await page.goto(url);
      await clickFrame(0.05, depth);
      assert.match(JSON.parse(settings().zoom)[0], /^split@/);
      await clickFrame(0.05, 6);
      assert.match(settings().zoom, /sixty/);
    }
  },

  // Twenty threads are busy and all called `solver`, and one more only waits.
  async lanes() {
    await page.select("#event", "off-cpu");
    assert.match(await text("#threads tbody"), /waiter \d+wait_long, waiters\.c:\d+/);
    await click("#threads", "waiter ");
    await sees("#selection", /waiter/);
    await sees("#tables", /Waits.*timer/);
  },

  // The threads of two sources have the same name and tid.
  async namesakes() {
    const names = await page.$$eval("#threads button", (all) => all.map((one) => one.textContent));
    assert.equal(new Set(names).size, 2);
    const { x, y, height } = await box("#timeline canvas");
    await page.mouse.click(x + 300, y + height - 24 - 9);
    assert.equal(await hottest(), "second");
  },

  // Prints the text of the sections that the arguments name.
  async sections() {
    for (const selector of rest) console.log(await text(selector));
  },

  async names() {
    assert.equal(await hottest(), "</script><img src=x onerror=alert(1)>漢字é");
    await click("#functions", "漢字");
    assert.match(await text("#function"), /<!--<b>/);
    assert.equal(await page.$$eval("img, #function b", (found) => found.length), 0);
    assert.match(await text("#phases"), /no times/);
  },

  // `ping` calls `pong`, which calls `ping` again.
  async recursion() {
    await click("#functions", "ping");
    assert.match(await text("#function"), /Callers.*pong.*Callees.*pong/s);
    await click("#functions", "pong");
    assert.match(await text("#function"), /Callers.*ping.*Callees.*ping/s);
  },

  async hardware() {
    assert.equal(await page.$$eval("#topdown .bar", (bars) => bars.length), 3);
    const description = await page.$eval("#roofline canvas", (canvas) => canvas.ariaLabel);
    assert.match(description, /whole run: .* FLOPs a byte/);
    assert.match(await text("#flame-hint"), /no stacks/);
    await click("#phases", "2 ");
    assert.match(await text("#topdown"), /80\.0%/);
    await sees("#summary .figures", /IPC0\.4/);
    await page.keyboard.press("Escape");
    assert.match(await text("#phases"), /IPC.*2.*0\.4/s);
    if (!url.startsWith("http")) return;
    await drag(0.05, 0.25);
    await sees("#summary .figures", /IPC2/);
    await sees("#topdown", /\d s70\.0%/);
  },

  async diff() {
    const labels = (buttons) => buttons.map((button) => button.textContent);
    assert.deepEqual(await page.$$eval("#functions tbody button", labels), ["slower", "faster"]);
    await pressKeys("#scatter canvas", "ArrowLeft");
    assert.match(await text("#tip"), /slower\n.*1 k → 3 k/);
  },

  async served() {
    await drag(0.65, 0.85);
    await click("#selection", "in detail");
    await page.waitForFunction(() => document.querySelector("#selection").textContent.match(/^✕[^✕]* s$/));
    assert.equal(await hottest(), "thirty");
    await click("#functions", "thirty");
    await page.waitForSelector("#function .code");
    await sees("#summary .scope", /^Of [\d.]+ to [\d.]+ s\.$/);

    // The server has forgotten the view by now, and then it doesn't answer at all.
    const figures = await text("#summary .figures");
    for (let other = 1; other <= 5; other++) await fetch(`${url}?to=${other}00ms`).then((answer) => answer.text());
    const second = await newVisitor(page.url());
    await second.sees("#summary .scope", /^Of [\d.]+ to/);
    assert.equal(await second.text("#summary .figures"), figures);
    await page.goto(url);
    await page.setOfflineMode(true);
    await drag(0.65, 0.85);
    await click("#selection", "in detail");
    await sees("#notice", /doesn't answer/);
    assert.equal(await hottest(), "thirty");
    await sees("#summary .scope", /whole run, not of the selection/);
  },

  // The page is of a store in which `split` and `schedule` ran.
  async picker() {
    assert.doesNotMatch(page.url(), /token/);
    assert.equal(await hottest(), "sixty");
    assert.match(await text("#values"), /schedule/);
    await page.type("#value", "schedule");
    await loading(page.keyboard.press("Enter"));
    assert.equal(await hottest(), "leaf");
    await loading(page.select("#recent", "-1h"));
    await click("#functions", "leaf");
    await page.waitForSelector("#function .code");
    await page.keyboard.press("Escape");
    await loading(click("#filters", "schedule"));
    await loading(click("#times", "Show"));
    assert.equal(await hottest(), "sixty");
    assert.equal(await text("#refusal"), "");
    await page.$$eval("#from, #to", (fields) => {
      for (const field of fields) field.value = "2020" + field.value.slice(4);
    });
    await loading(click("#times", "Show"));
    assert.match(await text("#refusal"), /Nothing was recorded/);
  },

  // Prints the milliseconds to open, and to select a phase.
  async timed() {
    const opened = await page.evaluate(() => performance.getEntriesByType("navigation")[0].loadEventEnd);
    const start = Date.now();
    await click("#phases", "1 ");
    console.log(Math.round(opened), Date.now() - start);
  },

  async screenshot() {
    const [path, width = 1400] = rest;
    await page.setViewport({ width: Number(width), height: 1000 });
    await page.waitForNetworkIdle();
    await page.screenshot({ path, fullPage: true });
  },
};

await run(cases);
