// node page.mjs CASE URL: checks one page in Chromium. `tests/e2e/page.rs` makes the pages.
import assert from "node:assert/strict";
import puppeteer from "puppeteer-core";

const [name, url, output] = process.argv.slice(2);
const browser = await puppeteer.launch({ executablePath: "/usr/bin/chromium", args: ["--no-sandbox", "--disable-gpu"], pipe: true });
const page = await browser.newPage();
await page.setViewport({ width: 1400, height: 1000 });
const [errors, requests] = [[], []];
page.on("pageerror", (error) => errors.push(error));
page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
page.on("request", (request) => requests.push(request.url()));

const text = (selector) => page.$eval(selector, (found) => found.textContent);
const hottest = () => text("#functions tbody button");
const press = (scope, label) => page.$$eval(`${scope} button`, (all, wanted) => all.find((own) => own.textContent.includes(wanted)).click(), label);
const keys = async (selector, ...names) => {
  await page.focus(selector);
  for (const key of names) await page.keyboard.press(key);
};
const picture = (selector) => page.$eval(`${selector} canvas`, (canvas) => canvas.toDataURL());

async function drag(from, to) {
  const box = await (await page.$("#timeline canvas")).boundingBox();
  const x = (share) => box.x + 150 + share * (box.width - 150);
  await page.mouse.move(x(from), box.y + 40);
  await page.mouse.down();
  await page.mouse.move(x(to), box.y + 40, { steps: 3 });
  await page.mouse.up();
}

const cases = {
  // Of `split`, which runs sixty, thirty and ten in turn.
  async linked() {
    assert.equal(await hottest(), "sixty");
    const whole = await picture("#flame");
    await press("#phases", "thirty");
    assert.equal(await hottest(), "thirty");
    assert.notEqual(await picture("#flame"), whole);
    await page.reload();
    assert.equal(await hottest(), "thirty");
    await page.keyboard.press("Escape");
    assert.equal(await picture("#flame"), whole);

    await drag(0.93, 0.99);
    assert.equal(await hottest(), "ten");
    await press("#functions", "ten");
    assert.match(await text("#function"), /Callers.*main.*split\.c:\d+.*%0x[0-9a-f]+ +[a-z]+/s);
    await page.goBack();
    await page.waitForSelector("#function[hidden]");

    await page.keyboard.press("Escape");
    await keys("#timeline canvas", ...Array(8).fill("ArrowRight"));
    assert.equal(await hottest(), "thirty");
    await page.keyboard.press("Escape");
    await page.click("#invert");
    await keys("#flame canvas", "ArrowDown", "Enter");
    assert.match(page.url(), /zoom=.*sixty/);
    await page.keyboard.press(" ");
    assert.match(page.url(), /function=sixty/);
    await page.keyboard.press("Escape");
    await page.type("#search", "thirty");
    assert.match(await text("#flame-hint"), /^(2[89]|3[01])\.\d% matches/);
    assert.match((await text("#topdown")) + (await text("#roofline")), /--count topdown.*--count roofline/);
    const back = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await back();
    await page.click("#theme");
    assert.notEqual(await back(), light);
    assert.deepEqual(requests.filter((asked) => !/^(file|data):/.test(asked)), []);
  },

  async names() {
    assert.equal(await hottest(), "</script><img src=x onerror=alert(1)>漢字é");
    await press("#functions", "漢字");
    assert.match(await text("#function"), /<!--<b>/);
    assert.equal(await page.$$eval("img, #function b", (found) => found.length), 0);
    assert.match(await text("#phases"), /no times/);
  },

  async hardware() {
    assert.equal(await page.$$eval("#topdown .bar", (bars) => bars.length), 3);
    assert.match(await page.$eval("#roofline canvas", (canvas) => canvas.ariaLabel), /whole run: .* FLOPs a byte/);
    assert.match(await text("#flame-hint"), /no stacks/);
    await press("#phases", "2 ");
    assert.match(await text("#topdown"), /80\.0%/);
  },

  async diff() {
    assert.deepEqual(await page.$$eval("#functions tbody button", (all) => all.map((own) => own.textContent)), ["slower", "faster"]);
    await keys("#scatter canvas", "ArrowLeft");
    assert.match(await text("#tip"), /slower\n.*1 k → 3 k/);
  },

  async served() {
    await drag(0.65, 0.85);
    await press("#selection", "in detail");
    await page.waitForFunction(() => document.querySelector("#selection").textContent.match(/^✕[^✕]* s$/));
    assert.equal(await hottest(), "thirty");
    await press("#functions", "thirty");
    await page.waitForSelector("#function .code");
    assert.deepEqual(requests.slice(1).filter((asked) => asked.startsWith("http")).map((asked) => new URL(asked).pathname), ["/detail", "/instructions"]);
  },

  // Of a store in which `split` and `schedule` ran.
  async picker() {
    const loading = (action) => Promise.all([page.waitForNavigation(), action]);
    assert.doesNotMatch(page.url(), /token/);
    assert.equal(await hottest(), "sixty");
    assert.match(await page.$eval("#values", (list) => list.textContent), /schedule/);
    await page.type("#value", "schedule");
    await loading(page.keyboard.press("Enter"));
    assert.equal(await hottest(), "leaf");
    await loading(page.select("#recent", "-1h"));
    await press("#functions", "leaf");
    await page.waitForSelector("#function .code");
    await loading(press("#filters", "schedule"));
    await loading(press("#times", "Show"));
    assert.deepEqual([await hottest(), await text("#refusal")], ["sixty", ""]);
    await page.$$eval("#from, #to", (fields) => fields.forEach((field) => (field.value = "2020" + field.value.slice(4))));
    await loading(press("#times", "Show"));
    assert.match(await text("#refusal"), /nothing was recorded/);
  },
  // Prints the milliseconds to open, and to select a phase.
  async timed() {
    const opened = await page.evaluate(() => performance.getEntriesByType("navigation")[0].loadEventEnd);
    const start = Date.now();
    await press("#phases", "1 ");
    console.log(Math.round(opened), Date.now() - start);
  },

  async screenshot() {
    await page.screenshot({ path: output, fullPage: true });
  },
};

try {
  await page.goto(url);
  await cases[name]();
  assert.deepEqual(errors, []);
} finally {
  await browser.close();
}
