import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { LOCK_CHANNELS, type LockEvent } from '../core/events.js';
import { TICK_CHANNEL, type TickEvent } from '../jobs/run-once.js';
import { LockTelemetry } from './lock-telemetry.js';

let stopRunning: (() => void) | undefined;

/**
 * Reports the locks of every app in this process to the global OpenTelemetry SDK, which may start
 * before or after this call. Returns a function that stops it. A second call changes nothing.
 */
export function instrumentLocks(): () => void {
  if (stopRunning) return stopRunning;
  const telemetry = new LockTelemetry();
  const listeners = Object.entries<string>(LOCK_CHANNELS).map(([name, channel]) => {
    const step = name as keyof typeof LOCK_CHANNELS;
    return { channel, listener: (event: unknown) => telemetry[step](event as LockEvent) };
  });
  listeners.push({
    channel: TICK_CHANNEL,
    listener: (event) => telemetry.tick(event as TickEvent),
  });
  for (const { channel, listener } of listeners) subscribe(channel, listener);

  const stop = (): void => {
    if (stopRunning !== stop) return;
    stopRunning = undefined;
    for (const { channel, listener } of listeners) unsubscribe(channel, listener);
    telemetry.stop();
  };
  return (stopRunning = stop);
}
