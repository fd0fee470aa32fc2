// Preloaded into server-everything, which can only listen on every interface and does not say
// which port it got. This moves it to a free loopback port and prints that.

import { Server } from "node:net";

const listen = Server.prototype.listen;

Server.prototype.listen = function (_port, onListening) {
  this.once("listening", () => console.error(`listening on http://127.0.0.1:${this.address().port}`));
  return listen.call(this, 0, "127.0.0.1", onListening);
};
