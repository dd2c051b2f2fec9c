// node page.mjs CASE URL: checks one page in Chromium. `tests/tests/e2e/page.rs` makes the pages.
import assert from "node:assert/strict";
import puppeteer from "puppeteer-core";

const [caseName, url, screenshotPath] = process.argv.slice(2);
const browser = await puppeteer.launch({
  executablePath: "/usr/bin/chromium",
  args: ["--no-sandbox", "--disable-gpu"],
  pipe: true,
});
const page = await browser.newPage();
await page.setViewport({ width: 1400, height: 1000 });
const errors = [];
const requests = [];
page.on("pageerror", (error) => errors.push(error));
page.on("console", (message) => {
  if (message.type() === "error") errors.push(message.text());
});
page.on("request", (request) => requests.push(request.url()));

const text = (selector) => page.$eval(selector, (found) => found.textContent);
const hottest = () => text("#functions tbody button");
const picture = (selector) => page.$eval(`${selector} canvas`, (canvas) => canvas.toDataURL());

// Clicks the first button inside `scope` whose text holds `label`.
async function clickButton(scope, label) {
  const click = (buttons, wanted) =>
    buttons.find((button) => button.textContent.includes(wanted)).click();
  await page.$$eval(`${scope} button`, click, label);
}

async function pressKeys(selector, ...keys) {
  await page.focus(selector);
  for (const key of keys) await page.keyboard.press(key);
}

// Selects a part of the timeline with the mouse. `from` and `to` are shares of its length.
async function drag(from, to) {
  const LABEL_WIDTH = 150;
  const box = await (await page.$("#timeline canvas")).boundingBox();
  const x = (share) => box.x + LABEL_WIDTH + share * (box.width - LABEL_WIDTH);
  await page.mouse.move(x(from), box.y + 40);
  await page.mouse.down();
  await page.mouse.move(x(to), box.y + 40, { steps: 3 });
  await page.mouse.up();
}

const cases = {
  // The page is of `split`, which runs sixty, thirty and ten in turn.
  async linked() {
    assert.equal(await hottest(), "sixty");
    const whole = await picture("#flame");
    await clickButton("#phases", "thirty");
    assert.equal(await hottest(), "thirty");
    assert.notEqual(await picture("#flame"), whole);
    await page.reload();
    assert.equal(await hottest(), "thirty");
    await page.keyboard.press("Escape");
    assert.equal(await picture("#flame"), whole);

    await drag(0.93, 0.99);
    assert.equal(await hottest(), "ten");
    await clickButton("#functions", "ten");
    assert.match(await text("#function"), /Callers.*main.*split\.c:\d+.*%0x[0-9a-f]+ +[a-z]+/s);
    await page.goBack();
    await page.waitForSelector("#function[hidden]");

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

  async names() {
    assert.equal(await hottest(), "</script><img src=x onerror=alert(1)>漢字é");
    await clickButton("#functions", "漢字");
    assert.match(await text("#function"), /<!--<b>/);
    assert.equal(await page.$$eval("img, #function b", (found) => found.length), 0);
    assert.match(await text("#phases"), /no times/);
  },

  async hardware() {
    assert.equal(await page.$$eval("#topdown .bar", (bars) => bars.length), 3);
    const description = await page.$eval("#roofline canvas", (canvas) => canvas.ariaLabel);
    assert.match(description, /whole run: .* FLOPs a byte/);
    assert.match(await text("#flame-hint"), /no stacks/);
    await clickButton("#phases", "2 ");
    assert.match(await text("#topdown"), /80\.0%/);
  },

  async diff() {
    const labels = (buttons) => buttons.map((button) => button.textContent);
    assert.deepEqual(await page.$$eval("#functions tbody button", labels), ["slower", "faster"]);
    await pressKeys("#scatter canvas", "ArrowLeft");
    assert.match(await text("#tip"), /slower\n.*1 k → 3 k/);
  },

  async served() {
    await drag(0.65, 0.85);
    await clickButton("#selection", "in detail");
    await page.waitForFunction(() => document.querySelector("#selection").textContent.match(/^✕[^✕]* s$/));
    assert.equal(await hottest(), "thirty");
    await clickButton("#functions", "thirty");
    await page.waitForSelector("#function .code");
    const afterThePage = requests.slice(1).filter((address) => address.startsWith("http"));
    const paths = afterThePage.map((address) => new URL(address).pathname);
    assert.deepEqual(paths, ["/detail", "/instructions"]);
  },

  // The page is of a store in which `split` and `schedule` ran.
  async picker() {
    const loading = (action) => Promise.all([page.waitForNavigation(), action]);
    assert.doesNotMatch(page.url(), /token/);
    assert.equal(await hottest(), "sixty");
    assert.match(await text("#values"), /schedule/);
    await page.type("#value", "schedule");
    await loading(page.keyboard.press("Enter"));
    assert.equal(await hottest(), "leaf");
    await loading(page.select("#recent", "-1h"));
    await clickButton("#functions", "leaf");
    await page.waitForSelector("#function .code");
    await loading(clickButton("#filters", "schedule"));
    await loading(clickButton("#times", "Show"));
    assert.equal(await hottest(), "sixty");
    assert.equal(await text("#refusal"), "");
    await page.$$eval("#from, #to", (fields) => {
      for (const field of fields) field.value = "2020" + field.value.slice(4);
    });
    await loading(clickButton("#times", "Show"));
    assert.match(await text("#refusal"), /nothing was recorded/);
  },

  // Prints the milliseconds to open, and to select a phase.
  async timed() {
    const opened = await page.evaluate(() => performance.getEntriesByType("navigation")[0].loadEventEnd);
    const start = Date.now();
    await clickButton("#phases", "1 ");
    console.log(Math.round(opened), Date.now() - start);
  },

  async screenshot() {
    await page.screenshot({ path: screenshotPath, fullPage: true });
  },
};

try {
  await page.goto(url);
  await cases[caseName]();
  assert.deepEqual(errors, []);
} finally {
  await browser.close();
}
