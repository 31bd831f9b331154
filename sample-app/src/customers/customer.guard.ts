import { type CanActivate, type ExecutionContext, Injectable, UnauthorizedException } from '@nestjs/common';
import type { Request } from 'express';
import { CustomersService } from './customers.service.js';

export interface CustomerRequest extends Request {
  customerId: number;
}

/** Stands in for a login: it believes the `X-Customer-Id` header. A real shop checks a session or a token here. */
@Injectable()
export class CustomerGuard implements CanActivate {
  constructor(private readonly customers: CustomersService) {}

  async canActivate(context: ExecutionContext): Promise<boolean> {
    const request = context.switchToHttp().getRequest<CustomerRequest>();
    const claimed = request.get('X-Customer-Id') ?? '';
    if (!/^\d{1,9}$/.test(claimed) || !(await this.customers.exists(Number(claimed)))) {
      throw new UnauthorizedException('Send the id of a customer, such as 1, in X-Customer-Id');
    }
    request.customerId = Number(claimed);
    return true;
  }
}
