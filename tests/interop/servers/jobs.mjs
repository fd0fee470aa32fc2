// A server of the official TypeScript SDK with tasks and skills, on a free loopback port. Its tools are those that the
// conformance suite asks for. Its argument is a name, which its skills' files mention.

import { setTimeout as sleep } from "node:timers/promises";
import {
  acceptedContent,
  createMcpHandler,
  fromJsonSchema,
  inputRequired,
  McpServer,
} from "@modelcontextprotocol/server";
import { memorySkillFiles, SkillsExtension } from "@modelcontextprotocol/server/ext/skills";
import {
  declaresTasksExtension,
  InMemoryTaskStore,
  TasksExtension,
} from "@modelcontextprotocol/server/ext/tasks";
import { serveHttp } from "./serve-http.mjs";

const [name = "jobs"] = process.argv.slice(2);
const store = new InMemoryTaskStore();
const tasks = new TasksExtension(store);

const skillText = (skill) =>
  `---\nname: ${skill}\ndescription: How to write ${skill}.\n---\n\nFrom ${name}.\n`;
const skills = await SkillsExtension.load(
  memorySkillFiles({
    "reports/SKILL.md": skillText("reports"),
    "reports/references/style.md": `Short sentences, says ${name}.\r\n`,
    "reports/assets/logo.bin": Uint8Array.of(0, 255, 128, name.length),
    [`${name}-notes/SKILL.md`]: skillText(`${name}-notes`),
  }),
  { pageSize: 1 },
);

const said = (text) => ({ content: [{ type: "text", text }] });
const form = (message) => ({
  method: "elicitation/create",
  params: { message, requestedSchema: { type: "object", properties: { name: { type: "string" } } } },
});

/** Answers a call with a task, whose outcome is that of `work`. */
async function asTask(context, work) {
  const task = await tasks.create(context);
  const handle = store.handle(task.taskId);
  work(handle).then(
    (result) => handle.complete(result),
    (error) => handle.signal.aborted || handle.fail({ code: -32603, message: error.message }),
  );
  return task;
}

const tools = {
  greet: async ({ name }) => said(`Hello, ${name}!`),
  slow_compute({ seconds }, context) {
    const work = (handle) => sleep(seconds * 1000, said(`Computed by ${name}`), { signal: handle?.signal });
    return declaresTasksExtension(context) ? asTask(context, work) : work();
  },
  failing_job: (_, context) => asTask(context, async () => ({ ...said("It failed"), isError: true })),
  protocol_error_job: (_, context) => asTask(context, () => Promise.reject(new Error("It broke"))),
  confirm_delete: (_, context) =>
    asTask(context, async (handle) => {
      const { confirm } = await handle.requireInput({ confirm: form("Delete it?") });
      return said(`${confirm.action} at ${name}`);
    }),
  multi_input: (_, context) =>
    asTask(context, async (handle) =>
      said(JSON.stringify(await handle.requireInput({ first: form("First?"), second: form("Second?") }))),
    ),
  test_tool_with_task(_, context) {
    const user = acceptedContent(context.mcpReq.inputResponses, "user_name");
    if (!user) return inputRequired({ inputRequests: { user_name: form("Your name?") } });
    return asTask(context, async () => said(`Hello, ${user.name}!`));
  },
};

const handler = createMcpHandler(() => {
  const server = new McpServer({ name, version: "1" }, { extensions: [tasks, skills] });
  for (const [tool, run] of Object.entries(tools)) {
    server.registerTool(tool, { inputSchema: fromJsonSchema({ type: "object" }) }, run);
  }
  return server;
});

serveHttp(handler);
