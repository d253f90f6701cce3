// Creates a charge for each amount under one key, and prints how each call ended.
import Stripe from "stripe";

const [port, ...amounts] = process.argv.slice(2);
const stripe = new Stripe("sk_test_local", {
  host: "127.0.0.1",
  port,
  protocol: "http",
  telemetry: false,
  maxNetworkRetries: 0,
});

const ends = [];
for (const amount of amounts) {
  try {
    ends.push((await stripe.charges.create({ amount }, { idempotencyKey: "k" })).run);
  } catch (error) {
    ends.push([error.statusCode, error.code]);
  }
}
console.log(JSON.stringify(ends));
