// Reads layers with nothing but proto/, and prints each one's shape and mean.
//
//   npm install
//   LAYERSCOPE_TOKEN=... node layers.js 127.0.0.1:50051 lenet digit.png 'features.*'
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const [address, model, image, ...layers] = process.argv.slice(2);
const includeDirs = [fileURLToPath(new URL("../../proto", import.meta.url))];
const contract = loadSync("layerscope/v1/service.proto", { includeDirs, longs: Number, enums: String });
const { LayerscopeService } = grpc.loadPackageDefinition(contract).layerscope.v1;

const client = new LayerscopeService(address, grpc.credentials.createInsecure()); // Off loopback, createSsl.
const metadata = new grpc.Metadata();
metadata.set("authorization", `Bearer ${process.env.LAYERSCOPE_TOKEN}`);
const request = {
  forward: { model, input: { images: { images: [{ file: { data: readFileSync(image) } }] } } },
  probes: [{ layers, reduction: { dtype: "DTYPE_FLOAT32" }, tensors: {} }],
};

// A `result` is followed by its bytes in `data` parts, and a whole stream closes with `end`.
const results = [];
let ended = false;
for await (const { parts } of client.inspect(request, metadata)) {
  for (const part of parts) {
    if (part.result) results.push({ ...part.result, chunks: [] });
    if (part.data) results.at(-1).chunks.push(part.data);
    if (part.end) ended = true;
  }
}
client.close();
if (!ended) throw new Error("the stream was cut short");

for (const { name, tensor, chunks } of results.filter((each) => each.tensor.dtype === "DTYPE_FLOAT32")) {
  const values = new Float32Array(new Uint8Array(Buffer.concat(chunks)).buffer);
  const mean = values.reduce((sum, value) => sum + value, 0) / values.length;
  console.log(JSON.stringify({ name, shape: tensor.shape, mean }));
}
