/** `status` is that of the service's answer, if there was one. */
export class TightropeError extends Error {
  constructor(
    message: string,
    readonly status?: number,
  ) {
    super(message);
  }
}

/** The request cannot be used. Nothing has changed. */
export class InputError extends TightropeError {
  override name = "InputError";
}

/** The decision's id is unknown, or it has ended. */
export class NotPendingError extends InputError {
  override name = "NotPendingError";
}

/** The service refused the caller, or could not be reached. With no `status`, the call may have been carried out. */
export class ServiceError extends TightropeError {
  override name = "ServiceError";
}
