// Chromium, and what the cases do with a page in it. Their command line is: node FILE CASE URL [ARGUMENT...]
import assert from "node:assert/strict";
import puppeteer from "puppeteer-core";

export const [caseName, url, ...rest] = process.argv.slice(2);
const browser = await puppeteer.launch({
  executablePath: "/usr/bin/chromium",
  args: ["--no-sandbox", "--disable-gpu"],
  env: { ...process.env, TZ: "Asia/Kolkata" },
  pipe: true,
});
const errors = [];

// A tab in a browser of its own, which shares no cookies with the others.
export async function newVisitor(address) {
  const page = await (await browser.createBrowserContext()).newPage();
  await page.setViewport({ width: 1400, height: 1000 });
  const requests = [];
  page.on("pageerror", (error) => errors.push(error));
  page.on("console", (message) => {
    if (message.type() === "error" && !message.text().startsWith("Failed to load")) errors.push(message.text());
  });
  page.on("request", (request) => requests.push(request.url()));
  if (address) await page.goto(address);

  const text = (selector) => page.$eval(selector, (found) => found.textContent);
  // Clicks the first button or link inside `scope` whose text holds `label`.
  const click = (scope, label) =>
    page.$$eval(`${scope} :is(button, a)`, (all, wanted) => all.find((one) => one.textContent.includes(wanted)).click(), label);
  const box = async (selector) => {
    await page.$eval(selector, (found) => found.scrollIntoView({ block: "center" }));
    return (await page.$(selector)).boundingBox();
  };
  return {
    page,
    requests,
    text,
    click,
    box,
    hottest: () => text("#functions tbody button"),
    picture: (selector) => page.$eval(`${selector} canvas`, (canvas) => canvas.toDataURL()),
    settings: () => Object.fromEntries(new URLSearchParams(new URL(page.url()).hash.slice(1))),
    // A change of the address alone would count as a navigation too.
    loading: (action) => Promise.all([new Promise((resolve) => page.once("load", resolve)), action]),
    async sees(selector, pattern) {
      const matches = (selector, source) => new RegExp(source, "s").test(document.querySelector(selector)?.textContent ?? "");
      await page.waitForFunction(matches, {}, selector, pattern.source).catch(async () => assert.match(await text(selector), pattern));
    },
    async pressKeys(selector, ...keys) {
      await page.focus(selector);
      for (const key of keys) await page.keyboard.press(key);
    },
    // Drags in a chart of time. `from` and `to` are shares of its length.
    async drag(from, to, section = "#timeline") {
      const labelWidth = section === "#timeline" ? 150 : 78;
      const { x, y, width } = await box(`${section} canvas`);
      const at = (share) => x + labelWidth + share * (width - labelWidth);
      await page.mouse.move(at(from), y + 40);
      await page.mouse.down();
      await page.mouse.move(at(to), y + 40, { steps: 3 });
      await page.mouse.up();
    },
    // Clicks in the flame graph, at a share of its width.
    async clickFrame(share, depth) {
      const { x, y, width } = await box("#flame .scroll");
      await page.mouse.click(x + share * width, y + 19 * depth + 9);
    },
  };
}

export async function run(cases) {
  try {
    await cases[caseName]();
    assert.deepEqual(errors, []);
  } finally {
    await browser.close();
  }
}
