// Sending to a contact or to a group.

import { one, path, query } from "../core/api.js";
import { isGroup } from "../core/names.js";
import { sendOnce } from "../core/sending.js";

/** @param {string} agent @param {string} to
 * @param {{text: string, content_type?: string, reply_to?: string, mentions?: string[]}} message */
export function sendText(agent, to, message) {
  return sendOnce([agent, to, message], (key) => {
    // An `automatic` of 0 says that a person wrote it, so that no guard against loops holds it up.
    const messages = [{ ...message, key, automatic: 0 }];
    if (isGroup(to)) return one(path`agents/${agent}/groups/${to}/messages`, { body: { messages } });
    return one(path`agents/${agent}/outbox`, { body: { to, messages } });
  });
}

/** @param {string} agent @param {string} to @param {File} file @param {string} [replyTo] */
export function sendFile(agent, to, file, replyTo) {
  return sendOnce([agent, to, file.name, file.size, file.lastModified, replyTo], (key) => {
    const about = { name: file.name, content_type: file.type, key, reply_to: replyTo };
    const route = isGroup(to)
      ? path`agents/${agent}/groups/${to}/file` + query(about)
      : path`agents/${agent}/outbox/file` + query({ ...about, to });
    return one(route, { body: file });
  });
}
